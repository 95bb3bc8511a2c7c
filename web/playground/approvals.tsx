import type { VNode } from "preact";
import { useState } from "preact/hooks";

import type { Interrupt } from "../src/index.js";
import { submitOnEnter } from "./keys.js";
import type { Session } from "./session.js";

/** Asks a paused run's questions one by one, and sends the answers together. */
export function Approvals({ interrupts, session }: { interrupts: Interrupt[]; session: Session }): VNode | null {
  const [given, setGiven] = useState<[string, unknown][]>([]);
  const asked = interrupts[given.length];
  if (!asked) return null;

  const answer = (value: unknown): void => {
    const answers: [string, unknown][] = [...given, [asked.id, value]];
    setGiven(answers);
    if (answers.length < interrupts.length || session.busy) return;
    session.answer(Object.fromEntries(answers));
    document.querySelector<HTMLElement>(".composer textarea")?.focus({ preventScroll: true });
  };
  const submit = (event: SubmitEvent): void => {
    event.preventDefault();
    const form = event.currentTarget as HTMLFormElement;
    answer(valueOf(new FormData(form).get("reply") as string));
    form.reset();
  };

  if (asked.id.startsWith("breakpoint-"))
    return (
      <form class="card approval" aria-label="Breakpoint">
        <div role="alert">
          <h2>
            The graph stopped before <code>{asked.node}</code>
          </h2>
          <p>To leave that step out, send a new message.</p>
        </div>
        <div class="row">
          <button type="button" class="primary" onClick={() => answer(true)}>
            Go on
          </button>
        </div>
      </form>
    );

  return (
    <form class="card approval" aria-label="Approval" onSubmit={submit}>
      <div role="alert">
        <h2>
          <code>{asked.node}</code> is waiting for you
          {interrupts.length > 1 && ` (${given.length + 1} of ${interrupts.length})`}
        </h2>
        <Question value={asked.value} />
      </div>
      <div class="row">
        <button type="button" class="primary" onClick={() => answer(true)}>
          Approve
        </button>
        <button type="button" onClick={() => answer(false)}>
          Reject
        </button>
        <textarea
          name="reply"
          rows={1}
          required
          aria-label="Your own answer"
          placeholder="Or text, or JSON"
          onKeyDown={submitOnEnter}
        />
        <button>Answer</button>
      </div>
    </form>
  );
}

/** An object is shown field by field, so that a draft in it reads as text. */
function Question({ value }: { value: unknown }): VNode {
  const hasFields = typeof value === "object" && value !== null && !Array.isArray(value);
  const fields: [string, unknown][] = hasFields ? Object.entries(value) : [["", value]];
  return (
    <div class="question">
      {fields.map(([name, value]) => (
        <p key={name} dir="auto">
          {name && <code class="muted">{name} </code>}
          {typeof value === "string" ? value : JSON.stringify(value, null, 2)}
        </p>
      ))}
    </div>
  );
}

function valueOf(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return text.trim();
  }
}
