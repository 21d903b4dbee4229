// Submits a run, answers its question, and ends only if the server tells the EventSource to stop reconnecting.
const runs = `${process.argv[2]}/v1/runs`;
const post = (url, body) =>
  fetch(url, { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) });

const { id } = await (await post(runs, { graph: "approval", input: { title: "it" }, id: "from/node" })).json();
const run = `${runs}/${encodeURIComponent(id)}`;
const source = new EventSource(`${run}/events`);
const ends = [];
const alive = setInterval(() => {}, 1000); // Node does not stay for a source that is waiting to reconnect
let question;

source.onmessage = async ({ data }) => {
  const event = JSON.parse(data);
  if (event.type === "node_interrupt") question = event.interrupt.id;
  if (event.type === "graph_end") ends.push(event.status);
  if (event.status === "paused") await post(`${run}/questions/${encodeURIComponent(question)}/answer`, { value: true });
};
source.onerror = async () => {
  if (source.readyState !== EventSource.CLOSED) return;
  const { result } = await (await fetch(run)).json();
  console.log(JSON.stringify({ ends, ok: result.ok }));
  clearInterval(alive);
};
