-- Ids are unique in the whole database, so a join needs no run.
CREATE TABLE runs (
    id INTEGER PRIMARY KEY,
    directory TEXT NOT NULL,
    command TEXT NOT NULL,
    started_unix_nanos INTEGER NOT NULL,
    wall_seconds REAL NOT NULL,
    frequency INTEGER NOT NULL,
    eased_after_seconds REAL, -- NULL if the rate held
    eased_frequency REAL,
    exit_status INTEGER, -- NULL if unknown
    finished INTEGER NOT NULL,
    narrowed INTEGER NOT NULL -- 1 if selection options left something out
);
CREATE TABLE threads (
    id INTEGER PRIMARY KEY,
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    rank INTEGER NOT NULL,
    thread INTEGER NOT NULL, -- 0 is the rank's main thread
    host TEXT NOT NULL,
    name TEXT NOT NULL,
    helper INTEGER NOT NULL
);
-- The call tree. Each node is one frame, at one line, below its caller.
CREATE TABLE nodes (
    id INTEGER PRIMARY KEY,
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    parent INTEGER, -- NULL for a root
    function TEXT NOT NULL,
    module TEXT,
    file TEXT,
    line INTEGER,
    inlined INTEGER NOT NULL,
    function_row TEXT, -- the rows of `report` that its own cost is in
    line_row TEXT
);
-- A thread's own cost at a node, without what that calls.
CREATE TABLE costs (
    thread INTEGER NOT NULL REFERENCES threads ON DELETE CASCADE,
    metric TEXT NOT NULL, -- cpu, wall, memory, mpi_calls, mpi_bytes, or a counter as it was typed
    node INTEGER NOT NULL,
    category TEXT NOT NULL,
    value REAL NOT NULL, -- seconds, bytes or events
    PRIMARY KEY (thread, metric, node, category)
) WITHOUT ROWID;
CREATE VIEW flat AS
SELECT threads.run, rank, threads.thread, host, metric, category, node,
       function_row AS function, line_row AS line, value
FROM costs JOIN threads ON threads.id = costs.thread JOIN nodes ON nodes.id = costs.node;
