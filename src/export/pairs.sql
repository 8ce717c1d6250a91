-- The sends between two ranks, for runs that were recorded with --messages.
CREATE TABLE IF NOT EXISTS pairs (
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    sender INTEGER NOT NULL,
    receiver INTEGER NOT NULL,
    messages INTEGER NOT NULL,
    bytes INTEGER NOT NULL,
    exact INTEGER NOT NULL, -- 0 for an estimate or a lower bound
    PRIMARY KEY (run, sender, receiver)
) WITHOUT ROWID;
