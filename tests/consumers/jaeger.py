"""Jaeger 2, running deploy/'s configuration."""

import base64
import json
from urllib.parse import urlencode

import urllib3
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.consumers.collector import Service
from tests.support.spans import decode


def with_base64_ids(members):
    """An `object_hook` that turns OTLP/JSON into what protobuf's own JSON parser expects."""
    ids = members.keys() & {"traceId", "spanId", "parentSpanId"}
    return members | {key: base64.b64encode(bytes.fromhex(members[key])).decode() for key in ids}


class Jaeger(Service):
    def __init__(self, directory, **overrides):
        super().__init__("jaeger", directory, overrides)
        self.otlp_url, self.url = self.url_of(4318), self.url_of(16686)

    def search(self, service, tags):
        """As its UI does: times are in microseconds, and spans have Jaeger's warnings."""
        terms = {"service": service, "tags": json.dumps(tags), "limit": 1000}
        terms |= {"start": 1, "end": 4 * 10**15}
        found = urllib3.request("GET", f"{self.url}/api/traces?{urlencode(terms)}").json()
        return found["data"] or []

    def traces(self):
        services = urllib3.request("GET", f"{self.url}/api/services").json()["data"] or []
        found = (trace for service in services for trace in self.search(service, {}))
        return list({trace["traceID"]: trace for trace in found}.values())

    def spans(self):
        """All that it holds, to the nanosecond."""
        spans = []
        for trace in self.traces():
            body = urllib3.request("GET", f"{self.url}/api/v3/traces/{trace['traceID']}").data
            result = json.loads(body, object_hook=with_base64_ids)["result"]
            spans += decode(ParseDict(result, ExportTraceServiceRequest()).SerializeToString())
        return spans
