// JSON in which no number loses digits unnoticed.

const isUnsafe = (value) => typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER;

/** Parses what the server sent. An integer too large for JavaScript keeps its digits. */
export function parse(text) {
  return JSON.parse(text, (_, value, context) => (isUnsafe(value) && context ? JSON.rawJSON(context.source) : value));
}

/** Parses what a person typed, so that each number is sent as written. Throws a RangeError if one would be rounded. */
export function parseTyped(text) {
  return JSON.parse(text, (_, value, context) => {
    if (typeof value !== "number") return value;
    if (!context) {
      if (isUnsafe(value)) throw new RangeError("this browser would round a number that large");
      return value;
    }
    // The server keeps every digit of an integer, and reads any other number as a float.
    const { source } = context;
    if (/[.e]/i.test(source) && significantDigits(source) !== significantDigits(String(value))) {
      throw new RangeError(`${source} would be rounded to ${value}. For a Decimal, put it in double quotes`);
    }
    return JSON.rawJSON(source);
  });
}

const significantDigits = (number) => number.replace(/e.*|[-.]/gi, "").replace(/^0+|0+$/g, "");

export const pretty = (value) => JSON.stringify(value, null, 2);
