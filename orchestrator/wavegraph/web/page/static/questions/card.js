// One question, with a form made from its schema. A card keeps its size when the question closes or is asked again.

import { get, post, runPath } from "../api.js";
import { h, setText } from "../dom.js";
import { draft, dropDraft } from "../drafts.js";
import { fieldFor } from "../fields/schema.js";
import { form } from "../forms.js";
import { folded, runLink } from "../parts.js";
import { may, nameField } from "../session.js";
import { valueView } from "../values.js";
import { moment, place } from "../words.js";

const VERB = "Send answer";
const LONGEST_PAUSE = 30000;

export class Card {
  isOpen = true;
  #item;
  #form;
  #draft;
  #expiry = h("span");
  #onchange;
  /** What became of this person's answer: null if none was sent, "accepted", "late", or "unknown" if no reply came. */
  #sent = null;
  #isSending = false;
  /** Counts the sends, so that a status that was asked for before one is not applied after it. */
  #sends = 0;
  /** No follow-up can come any more. */
  #isFinal = false;
  #closedAt = 0;
  #nextCheck = 0;

  constructor(item, onchange) {
    this.#onchange = onchange;
    const answer = fieldFor(item.schema, "Answer");
    const by = nameField();
    this.#form = form(answer.element, VERB, () => this.#send(answer.read(), by.read()), by.element);
    this.#form.controls.hidden = !may("answer");
    this.#draft = draft(this.#form.element, JSON.stringify(item.schema));
    this.#draft.restore(draftName(item));
    this.element = h(
      "article.card.question",
      { oninput: () => this.#draft.save(draftName(this.#item)) },
      h(
        "div",
        h("h2.prose", item.prompt),
        h("p.muted", h("code", place(item)), " in ", runLink(item.run_id), this.#expiry),
      ),
      item.metadata != null && folded("Details", () => valueView(item.metadata, "the details", runPath(item.run_id))),
      this.#form.element,
    );
    this.#open(item);
  }

  /** The keys of its question and of that one's follow-up, which opens in this card too. */
  get keys() {
    return [keyOf(this.#item), keyOf({ ...this.#item, id: this.#item.follow_up_id })];
  }

  /** Call this when the card has moved. */
  rearm() {
    this.#form.rearm();
  }

  /** Asks what became of the question, unless the set of keys in the latest listing agrees with the card. */
  async refresh(listed) {
    const [isListed, hasFollowUp] = this.keys.map((key) => listed.has(key));
    const isDue = !this.#isFinal && Date.now() >= this.#nextCheck;
    const mayHaveChanged = this.isOpen ? !isListed : isListed || hasFollowUp || isDue;
    if (!mayHaveChanged || this.#isSending) return;
    const [{ run_id, id }, sends] = [this.#item, this.#sends];
    const status = await get("page/question", { run: run_id, id }).catch((error) => {
      if (error.code === "unknown_run") return { id, state: "deleted", is_final: true };
      if (error.code === "damaged_record") return { id, state: "closing", is_final: true };
      throw error;
    });
    if (sends === this.#sends) this.#show(status);
  }

  async #send(value, by) {
    const { run_id, id, fingerprint, follow_up_id } = this.#item;
    // The follow-up may be opened in another view, or after a reload, so it gets its draft now.
    this.#draft.save(draftName({ run_id, id: follow_up_id }));
    this.#sends += 1;
    this.#isSending = true;
    try {
      await post(`${runPath(run_id)}/questions/${encodeURIComponent(id)}/answer`, { value, by, fingerprint });
      this.#sent = "accepted";
      dropDraft(draftName(this.#item));
    } catch (error) {
      if (error.isUncertain) this.#sent = "unknown";
      if (!["question_closed", "unknown_question", "unknown_run"].includes(error.code)) throw error;
      this.#sent ??= "late";
    } finally {
      this.#isSending = false;
    }
    this.#close({ id, state: "closing" });
    this.#onchange();
  }

  #show(status) {
    const { id, question } = status;
    if (!question) this.#close(status);
    else if (question.fingerprint !== this.#item.fingerprint) this.#close({ id, state: "changed", is_final: true });
    else if (!this.isOpen || id !== this.#item.id) {
      dropDraft(draftName(this.#item));
      this.#open(question);
      this.#draft.save(draftName(question));
    }
  }

  #open(item) {
    [this.#item, this.#sent, this.#isFinal] = [item, null, false];
    this.#setOpen(true, VERB);
    setText(this.#expiry, item.expires ? ` · until ${moment(item.expires)}` : "");
    this.#form.say(item.refusal == null ? "" : `The last answer was refused: ${item.refusal}`, "failed");
    this.rearm();
  }

  #close(status) {
    if (this.isOpen) this.#closedAt = Date.now();
    // A node may work for hours after its answer, so the checks for a follow-up become rarer.
    this.#nextCheck = Date.now() + Math.min((Date.now() - this.#closedAt) / 4, LONGEST_PAUSE);
    this.#isFinal = status.is_final;
    const wasRefused = status.id !== this.#item.id;
    const isAccepted = this.#sent === "accepted" && !wasRefused && !["withdrawn", "changed"].includes(status.state);
    this.#setOpen(false, isAccepted ? "Sent" : "Closed");
    if (!isAccepted)
      return this.#form.say(whyClosed(status, this.#sent, wasRefused), this.#sent ? "failed" : "stalled");
    this.#form.say("Your answer was sent.", "done");
    if (status.is_final) dropDraft(draftName({ ...this.#item, id: this.#item.follow_up_id }));
  }

  #setOpen(isOpen, label) {
    this.isOpen = isOpen;
    this.element.classList.toggle("closed", !isOpen);
    this.#form.controls.disabled = !isOpen;
    setText(this.#form.button, label);
  }
}

export const keyOf = ({ run_id, id, fingerprint }) => `${id} ${fingerprint} ${run_id}`;

const draftName = ({ run_id, id }) => `question ${id} ${run_id}`;

function whyClosed({ state, by }, sent, wasRefused) {
  const reason = {
    closing: "This question was already answered, or has closed.",
    answered: `This question was already answered${by ? ` by ${by}` : ""}.`,
    expired: "This question has expired.",
    withdrawn: "This question was withdrawn: its run has ended, or was stopped.",
    deleted: "This question's run was deleted.",
    changed: "This question has changed, and is asked again on a new card.",
  }[state];
  if (sent === "unknown" && !wasRefused && (state === "closing" || state === "answered")) {
    return `${reason} The answer may be yours: the server's reply to it never arrived.`;
  }
  return sent ? `${reason} Your answer was not used.` : reason;
}
