// Trades a token for a cookie. Strangers may load this file, so it imports none of the others.

const TIMEOUT = 15000;
const form = document.querySelector("form");
const enter = () => location.replace(`./${location.hash}`);

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const problem = form.querySelector(".problem");
  const body = JSON.stringify({ token: form.querySelector("input").value.trim() });
  try {
    const response = await fetch("v1/session", {
      method: "POST",
      headers: { "content-type": "application/json" },
      body,
      signal: AbortSignal.timeout(TIMEOUT),
    });
    if (response.ok) enter();
    else problem.textContent = (await response.json()).detail;
  } catch {
    problem.textContent = "The server does not answer.";
  }
});

form.querySelector("button").disabled = false;

// A link from another site arrives without the cookie, even if there is one.
if ((await fetch("v1/session")).ok) enter();
