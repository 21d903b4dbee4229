// Forms that write to the server.

import { h, setText } from "./dom.js";

const ARMING_DELAY = 500; // the usual limit between the clicks of a double click

/**
 * A form that sends once at a time, and shows why it was refused. Its button is disabled at first, so that a click
 * that was meant for whatever was there before sends nothing. The message is last, so that it moves no control.
 */
export function form(children, verb, send, ...others) {
  const button = h("button.primary", verb);
  const controls = h("fieldset.stack", children, h("div.bar", button, others));
  const message = h("p.message", { role: "alert" });
  let [isSending, arming] = [false, null];

  async function onsubmit(event) {
    event.preventDefault();
    if (isSending) return;
    isSending = true;
    say("Sending…", "running");
    try {
      await send();
    } catch (error) {
      const advice = error.isUncertain ? " What you typed is kept, and it is safe to send it again." : "";
      say(error.message + advice, "failed");
    }
    isSending = false;
  }

  function say(text, state) {
    setText(message, text);
    message.dataset.state = state;
  }

  function rearm() {
    button.disabled = true;
    clearTimeout(arming);
    arming = setTimeout(() => (button.disabled = false), ARMING_DELAY);
  }

  const element = h("form.stack.tight", { onsubmit }, controls, message);
  // When the browser blocks the form, it shows its own reason, and ours is about an earlier answer.
  element.addEventListener("invalid", () => isSending || say("", ""), { capture: true });
  rearm();
  return { element, button, controls, say, rearm };
}
