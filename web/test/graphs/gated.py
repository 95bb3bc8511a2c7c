from langgraph.graph import START, MessagesState, StateGraph

builder = StateGraph(MessagesState).add_node("send", lambda _: {"messages": [("ai", "Sent")]})
graph = builder.add_edge(START, "send").compile(interrupt_before=["send"])
