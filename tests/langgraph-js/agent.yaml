state: {messages: messages}
nodes: {reply: {llm: {model: mock}}}
edges: [{from: START, to: reply}]
