from fastapi import FastAPI
from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families

from wavegraph import AsyncClient
from wavegraph.web.metrics import router


class Scrape:
    def __init__(self, client):
        face, app = AsyncClient.__new__(AsyncClient), FastAPI()
        face._sync = client  # whose clock may be the test's
        app.include_router(router(face))
        response = TestClient(app).get("/metrics")
        assert response.headers["content-type"].startswith("text/plain; version=0.0.4")
        self.text = response.text
        self.families = list(text_string_to_metric_families(self.text))
        self.samples = [sample for family in self.families for sample in family.samples]

    def __call__(self, name, **labels):
        """The value of the one sample that has these labels."""
        [sample] = self.matching(name, **labels)
        return sample.value

    def matching(self, name, **labels):
        named = [sample for sample in self.samples if sample.name == f"wavegraph_{name}"]
        return [sample for sample in named if labels.items() <= sample.labels.items()]
