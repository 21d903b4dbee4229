// Talks to the server. Every address is relative, because the app may be mounted under any path.

import { parse } from "./json.js";

export const runPath = (id) => `v1/runs/${encodeURIComponent(id)}`;

export async function get(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value);
  return parse(await request(`${path}?${new URLSearchParams(given)}`));
}

export async function post(path, body = {}) {
  const headers = { "content-type": "application/json" };
  return parse((await request(path, { method: "POST", headers, body: JSON.stringify(body) })) || "null");
}

/** The response's text. Throws an error that can be shown as it is. */
export async function request(address, options) {
  const response = await fetch(address, options).catch(() => {
    throw new Error("The server does not answer.");
  });
  if (response.ok) return response.text();
  if (response.status === 401) location.replace(`sign-in${location.hash}`);
  const problem = await response.json().catch(() => ({}));
  throw new Error(problem.detail ?? `The server answered ${response.status}.`);
}
