"""The runbook's steps."""

from tests.embedded.commands import to_its_end
from tests.protocol.rig import LEASE, Rig, parallel
from tests.support.redis_server import RedisServer
from tests.support.waiting import wait_for
from wavegraph.embedded.programs import server_program


def test_a_run_in_flight_goes_on_from_a_snapshot(tmp_path):
    cli = server_program().with_name(server_program().name.replace("server", "cli"))
    with RedisServer(tmp_path / "data", "--repl-diskless-sync-delay", "0") as server:
        rig = Rig(server.url)
        run, finished, running = rig.start(parallel("a", "b", fn=lambda state: {"again": True}))
        rig.claim(finished).succeed(kept=True)
        rig.claim(running)

        server.folder = tmp_path / "restored"
        server.folder.mkdir()
        assert to_its_end([cli, "-u", server.url, "--rdb", server.folder / "dump.rdb"]).returncode == 0
        server.process.kill()
        server.options = ("--appendonly", "no")
        server.start()
        server.client.config_set("appendonly", "yes")
        busy = ("aof_rewrite_in_progress", "aof_rewrite_scheduled")
        wait_for(lambda: not any(map(server.client.info("persistence").get, busy)), "the append-only file")
        server.process.kill()
        server.options = ()
        server.start()

        sends = rig.wait(2 * LEASE)
        assert {send.task_id for send in sends} == {running.task_id}
        result = rig.finish(run, sends[0])
        assert (result["_status"], result["kept"], result["again"]) == ("done", True, True)
