"""All that a cluster keeps in Redis. Whatever must be atomic is a script in `lua/`, and each is safe to replay.

How Redis is reached:

    url          how a Redis URL is read
    endpoint     where Redis is, and what its errors mean to people
    slot         how a Redis in cluster mode is detected, and its primary followed
    connections  how a connection follows the primary
    sentinels    where Sentinel says that the primary is
    replicas     writes that wait for the replicas
    database     commands, pipelines, scripts and batches of them, with retries
    keys         the name of every key
    scripts      how a script is assembled and given its parameters
    calls        how many calls of a script share one command
    notifier     wakes the clients that wait for a run

What each process does:

    runs         a client submits and reads runs, and makes requests of them
    finding      a client lists, counts and groups runs by a filter, which may name their `labels` or `causes`
    bulk         a client starts and stops a bulk action, and coordinators note how far it has got
    steps        a coordinator reads a run's new facts, commits a step, and sweeps
    parts        how a commit that is too large for one script is split
    leases       a worker claims a task, reports on it, and renews its lease
    batcher      how the calls of a worker's tasks share round trips
    members      every process says that it is alive
    catalog      workers publish graphs, and the others read them
    series       the runs of a series take turns
    carried      each hands its carried keys to the next
    blobs        who refers to each blob, and which blobs a coordinator is to delete
    cache        a worker reads and writes the cached output of a node, and a client clears it

How it is encrypted:

    ciphers         what a run stores
    shared_digests  the names under which runs meet
    rotation        what still needs each key

The archive, whose database is in the package `wavegraph.archive`:

    archived       where a run is, and how an archived one is restored or deleted
    read_through   its keys are read as if they were still in Redis
    archiver       a coordinator moves runs there, and expires them
    archive_state  how that stands

The rest is one topic each: `records`, `questions`, `signals`, `queues`, `limits`, `outbox`, `streams`, `migrations`,
`permit_waiters`, `audit`, `pauses`, `children`, `contents`, `schedules`, `retention`, `metrics`, `health` and `sizes`.
"""
