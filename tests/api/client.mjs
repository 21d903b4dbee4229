// Submits a run, hangs up to answer its question, and resumes until the server says that no event will follow.
// It reads the stream with fetch, since Node 18 has no EventSource.
const runs = `${process.argv[2]}/v1/runs`;
const post = (url, body) =>
  fetch(url, { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) });

async function* messages(response) {
  let rest = "";
  for await (const text of response.body.pipeThrough(new TextDecoderStream())) {
    const blocks = (rest + text).split("\n\n");
    rest = blocks.pop();
    for (const block of blocks) {
      const [, id, data] = block.match(/^id: (\d+)\ndata: (.*)$/s) ?? [];
      if (id) yield [id, JSON.parse(data)];
    }
  }
}

const { id } = await (await post(runs, { graph: "approval", input: { title: "it" }, id: "from/node" })).json();
const run = `${runs}/${encodeURIComponent(id)}`;
const ends = [];
const statuses = [];
let last = "0";
let question;

while (true) {
  const response = await fetch(`${run}/events`, { headers: { "last-event-id": last } });
  statuses.push(response.status);
  if (response.status !== 200) break;
  for await (const [seq, event] of messages(response)) {
    last = seq;
    if (event.type === "node_interrupt") question = event.interrupt.id;
    if (event.type === "graph_end") ends.push(event.status);
    if (event.status === "paused") break;
  }
  if (ends.at(-1) === "paused") await post(`${run}/questions/${encodeURIComponent(question)}/answer`, { value: true });
}

const { result } = await (await fetch(run)).json();
console.log(JSON.stringify({ ends, ok: result.ok, statuses }));
