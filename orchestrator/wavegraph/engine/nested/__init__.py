"""Work that contains other work: subgraphs and maps."""
