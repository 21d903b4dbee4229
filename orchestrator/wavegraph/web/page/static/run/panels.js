// The parts of a run that are text: its explanation, what it streamed and its errors.

import { h, setText, sync } from "../dom.js";
import { block, folded, listCard, time } from "../parts.js";
import { duration, place } from "../words.js";

const LONGEST_TAIL = 20000;

const traceback = ({ traceback: text }) => text && folded("Traceback", () => block(text));

export function explanation() {
  const headline = h("h2");
  const list = h("ul.stack.tight");
  const element = h("section.card.explanation", { "aria-label": "Explanation", hidden: true }, headline, list);
  function show({ status, headline: text, findings }) {
    element.hidden = false;
    element.dataset.state = status;
    setText(headline, text);
    sync(list, [...findings.entries()], {
      key: ([at, { traceback }]) => `${at} ${traceback}`, // the words change every second, and an open one stays open
      make: ([, finding]) => h("li", h("p.prose"), h("p.muted"), traceback(finding)),
      update(item, [, finding]) {
        setText(item.children[0], finding.text);
        setText(item.children[1], finding.remedy);
      },
    });
  }
  return { element, show };
}

export function streams() {
  return listCard("Streamed", h("ul.stack.tight"), 10, {
    key: (stream) => stream.key,
    make: ({ name }) => h("li.stream", h("p", h("code", name)), h("pre", { tabindex: 0 }, h("span"))),
    update: (item, { pieces }) => setText(item.querySelector("span"), tail(pieces)),
  });
}

function tail(pieces) {
  let text = "";
  for (let at = pieces.length - 1; at >= 0 && text.length <= LONGEST_TAIL; at--) text = pieces[at].text + text;
  return text.length > LONGEST_TAIL ? `…${text.slice(-LONGEST_TAIL)}` : text;
}

export function errors() {
  return listCard("Errors", h("ul.stack"), 10, { key: (event) => event.seq, make: error });
}

function error(event) {
  const sequel = event.retry_in == null ? "" : `, next in ${duration(event.retry_in * 1000)}`;
  const attempt = `attempt ${event.attempt}${event.in_router ? ", in its router" : sequel}`;
  return h(
    "li",
    h("p", h("code", place(event)), h("span.muted", " · ", time(event.time), ` · ${attempt}`)),
    h("p.problem", event.error),
    traceback(event),
  );
}
