from prometheus_client.parser import text_string_to_metric_families

from wavegraph.web.metrics import exposition


class Scrape:
    def __init__(self, client):
        self.text = exposition(client._cluster).decode()
        self.families = list(text_string_to_metric_families(self.text))
        self.samples = [sample for family in self.families for sample in family.samples]

    def __call__(self, name, **labels):
        """The value of the one sample that has these labels."""
        [sample] = self.matching(name, **labels)
        return sample.value

    def matching(self, name, **labels):
        named = [sample for sample in self.samples if sample.name == f"wavegraph_{name}"]
        return [sample for sample in named if labels.items() <= sample.labels.items()]
