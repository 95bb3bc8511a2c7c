state: { messages: messages, user_input: replace, ok: replace }
nodes:
  reply: { llm: { model: mock, prompt: "{{ user_input }}" } }
  review: { interrupt: { ask: "Go on?", into: ok } }
  more: { llm: { model: mock } }
edges:
  - { from: START, to: reply }
  - { from: reply, route: "{{ 'review' if user_input == 'Hello' else 'END' }}", to: [review, END] }
  - { from: review, route: "{{ 'more' if ok is true else 'END' }}", to: [more, END] }
