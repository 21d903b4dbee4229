# One image for all the processes. Build it from the repository's root: docker build -f ops/Dockerfile .
FROM python:3.13-slim

COPY pyproject.toml constraints.txt README.md /src/
COPY orchestrator /src/orchestrator
COPY workers /src/workers
RUN pip install --no-cache-dir --constraint /src/constraints.txt '/src[archive,blobs,encryption,otel,web]'

RUN useradd --create-home --uid 10001 wavegraph && install -d -o 10001 /blobs
USER 10001
ENV PYTHONUNBUFFERED=1
CMD ["wavegraph", "--help"]
