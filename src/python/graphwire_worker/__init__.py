"""Runs a user's LangGraph graphs for the graphwire server, which embeds these files.

The worker keeps nothing between runs. A job brings the thread's head with it, and everything
that the run makes goes back as frames, which the server stores before it shows them.

Each module imports only from those above it:

    link          the socket to the server
    loop          the event loop, which takes jobs through their steps in waves
    project       the user's environment file and modules
    forms         values as JSON, and what restores their exact types
    document      a thread's values, and the changes between two versions of them
    codec         values that are stored whole, less what the document already holds
    checkpointer  LangGraph's checkpointer interface over those
    keys          what a graph's state takes and shows
    audience      which models and inner steps callers may follow
    chains        chains that no callback handler listens to
    patches       the changes that the worker makes to LangGraph and LangChain
    served        a graph, builder or factory, ready to run
    attempts      the runtime that tells when a task starts again
    tasks         the names of tasks in events
    recorder      steps and checkpoints as frames
    tokens        model output as frames
    failure       exceptions as errors
    run           one job
    worker        many jobs at once
    main          start-up
"""
