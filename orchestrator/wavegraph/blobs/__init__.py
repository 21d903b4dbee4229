"""Files that are too large for state. They are streamed to and from a store, and state holds a `Blob`.

access     puts and opens blobs, for nodes, clients and one process alike
arguments  checks what they are given
layout     the objects that make up a blob
writing    stores a blob block by block, and `reading` checks each block that it reads
stores     what a store must do: `folder` does it on a disk, and `bucket` in S3, GCS or Azure

`store/blobs.py` knows who refers to each blob, and `coordinator/jobs/blobs.py` deletes those that nobody does.
"""
