"""A module that does at import what production modules do. Only a worker imports it."""

import logging
import logging.handlers
import multiprocessing
import os
import queue
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy
from django.utils.functional import SimpleLazyObject
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter

from tests.support.ledger import Ledger
from wavegraph import START, Graph

QUEUES = {"plain": queue.Queue(), "simple": queue.SimpleQueue(), "shared": multiprocessing.Queue()}
for name, records in QUEUES.items():
    logging.getLogger(name).addHandler(logging.handlers.QueueHandler(records))
    logging.getLogger(name).propagate = False
    logging.handlers.QueueListener(records, logging.StreamHandler()).start()
    logging.getLogger(name).warning("%s at import", name)

executor = ThreadPoolExecutor(1)
executor.submit(int).result()

numpy.random.random()
own_numpy, own_python, unshared = numpy.random.default_rng(), random.Random(), random.SystemRandom()
not_yet = SimpleLazyObject(lambda: 1 / 0)
spans = BatchSpanProcessor(ConsoleSpanExporter())


def refresh():
    threading.Event().wait()


threading.Thread(target=refresh, name="token-refresher", daemon=True).start()


def work(item, state):
    Ledger.of(state).note("work")
    Ledger.of(state).wait_for_call("work", 2)  # so each item has a slot of its own
    for name in QUEUES:
        logging.getLogger(name).warning("%s from item %d", name, item)
    return {"numpy": numpy.random.random(), "python": random.random(), "pid": executor.submit(os.getpid).result()}


graph = Graph("imported").map("all", work, over="items", key="results").edge(START, "all")
