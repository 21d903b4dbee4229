"""wavegraph's client, on the cluster that the environment names."""

from benchmarks.drivers.serving import serve
from benchmarks.work import Workload
from wavegraph import Client


def main() -> None:
    client = Client()

    def run(workload: Workload) -> list[dict]:
        state = {"payload": workload.payload()} if workload.payload_bytes else {}
        runs = [client.submit(workload.name, state) for _ in range(workload.runs)]
        return [each.result() for each in runs]

    serve(run, "wavegraph", "celery", "kombu", "redis", "hiredis")


if __name__ == "__main__":
    main()
