"""Prints a Cube archive as pycubexr reads it: metric, thread, call path and value."""

import json
import sys

from pycubexr import CubexParser


def path_of(node):
    return [*path_of(node.parent), node.region.name] if node.parent else []


with CubexParser(sys.argv[1]) as cube:
    threads = [location.name.split()[0] for location in cube.get_locations()]
    rows = []
    for metric in cube.all_metrics():
        values = cube.get_metric_values(metric)
        for node in cube.all_cnodes():
            for location, thread in enumerate(threads):
                if value := values.location_value(node, location):
                    rows.append([metric.name, thread, ";".join(path_of(node)), float(value)])
    json.dump(rows, sys.stdout)
