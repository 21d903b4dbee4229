// Talks to the server. Every address is relative, because the app may be mounted under any path.

import { parse } from "./json.js";

const WRITE_TIMEOUT = 15000;
const READ_TIMEOUT = 60000; // longer, because a run's history can be large

export const runPath = (id) => `v1/runs/${encodeURIComponent(id)}`;

/** A list is one parameter for each of its members. What is empty is left out. */
export function queryString(query) {
  const pairs = Object.entries(query).flatMap(([name, value]) => [value].flat().map((each) => [name, each]));
  return String(new URLSearchParams(pairs.filter(([, value]) => value || value === 0)));
}

export async function get(path, query = {}) {
  return parse(await request(`${path}?${queryString(query)}`));
}

export async function post(path, body = {}) {
  const headers = { "content-type": "application/json" };
  return parse((await request(path, { method: "POST", headers, body: JSON.stringify(body) })) || "null");
}

/**
 * The response's text. Throws an error that can be shown as it is. The error has the problem's `code`, and
 * `isUncertain` if the request may have taken effect all the same.
 */
export async function request(address, options = {}) {
  const signal = options.signal ?? AbortSignal.timeout(options.method ? WRITE_TIMEOUT : READ_TIMEOUT);
  const noAnswer = () => {
    throw Object.assign(new Error("The server does not answer."), { isUncertain: true });
  };
  const response = await fetch(address, { ...options, signal }).catch(noAnswer);
  if (response.ok) return response.text().catch(noAnswer);
  if (response.status === 401) location.replace(`sign-in${location.hash}`);
  const { detail = `The server answered ${response.status}.`, code } = await response.json().catch(() => ({}));
  throw Object.assign(new Error(detail), { code, isUncertain: response.status >= 500 });
}
