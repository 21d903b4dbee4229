def test_a_conversation_from_the_command_line(wavegraph):
    def say(text, *options):
        return wavegraph("submit", "chat", "--input", f'{{"said": ["{text}"]}}', "--series", "cli", *options)

    first = say("a").out.strip()
    assert say("b", "--wait").json["said"] == wavegraph("series", "cli").json["said"] == ["a", 1, "b", 3]
    assert wavegraph("fork", first, 1, "--series", "cli", "--wait").code == 0

    later = say("c", "--start-at", "2099-01-01T09:00Z").out.strip()
    assert "Its start_at comes in" in wavegraph("explain", later).out
    assert "cli" in wavegraph("status", later).out
    assert "if_busy is 'reject'" in say("d", "--if-busy", "reject").err
    assert say("e", "--if-busy", "replace", "--wait").json["said"] == ["a", 1, "e", 3]
    assert len(wavegraph("runs", "--series", "cli", "--json").json["runs"]) == 5

    assert "has no time zone" in say("f", "--start-at", "2099-01-01T09:00").err
    assert "must be a time such as" in say("f", "--start-at", "soon").err
    assert "--force needs --delete" in wavegraph("series", "cli", "--force").err
    assert wavegraph("series", "cli", "--delete").code == 0 and wavegraph("series", "cli").json == {}
