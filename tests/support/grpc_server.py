"""A real gRPC server, with reflection and health, that counts what reaches it."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import grpc
from google.protobuf import json_format, text_format, timestamp_pb2
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass
from grpc_health.v1 import health, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

SERVICE = "shop.v1.Notes"
SCHEMA = """
name: "shop/notes.proto" package: "shop.v1" syntax: "proto3" dependency: "google/protobuf/timestamp.proto"
message_type {
  name: "Note"
  field { name: "note_text" number: 1 type: TYPE_STRING label: LABEL_OPTIONAL }
  field { name: "amount" number: 2 type: TYPE_INT64 label: LABEL_OPTIONAL }
  field { name: "urgent" number: 3 type: TYPE_BOOL label: LABEL_OPTIONAL }
  field { name: "tags" number: 4 type: TYPE_STRING label: LABEL_REPEATED }
  field { name: "due" number: 5 type: TYPE_MESSAGE type_name: ".google.protobuf.Timestamp" label: LABEL_OPTIONAL }
}
service {
  name: "Notes"
  method { name: "Add" input_type: ".shop.v1.Note" output_type: ".shop.v1.Note" }
  method { name: "Reject" input_type: ".shop.v1.Note" output_type: ".shop.v1.Note" }
  method { name: "Watch" input_type: ".shop.v1.Note" output_type: ".shop.v1.Note" server_streaming: true }
}
"""


@dataclass
class GrpcHit:
    note: dict
    metadata: dict
    seconds_left: float | None


class GrpcServer:
    """`Add` answers with its request, unless `on_add(request, context)` answers or aborts. `Reject` refuses.

    A note that `Add` has taken is in `hits`, whatever comes after. `on_arrival(context)` may abort before that.
    """

    def __init__(self, *, reflects=True, credentials=None, port=0, schema=SCHEMA, replies=None):
        self.hits = []
        self.on_add = self.on_arrival = None
        files = [
            FileDescriptorProto.FromString(timestamp_pb2.DESCRIPTOR.serialized_pb),
            text_format.Parse(schema, FileDescriptorProto()),
        ]
        self.descriptor_set = FileDescriptorSet(file=files[::-1]).SerializeToString()
        pool = DescriptorPool()
        for file in files:
            pool.Add(file)
        self.Note = GetMessageClass(pool.FindMessageTypeByName("shop.v1.Note"))
        handlers = {
            name: grpc.unary_unary_rpc_method_handler(handler, self.Note.FromString, self.Note.SerializeToString)
            for name, handler in {"Add": self._add, "Reject": self._reject}.items()
        }
        if replies is not None:
            handlers["Add"] = grpc.unary_stream_rpc_method_handler(
                lambda request, context: iter([self._add(request, context)] * replies),
                self.Note.FromString,
                self.Note.SerializeToString,
            )
        self._server = grpc.server(ThreadPoolExecutor(16), [grpc.method_handlers_generic_handler(SERVICE, handlers)])
        self.health = health.HealthServicer()
        health_pb2_grpc.add_HealthServicer_to_server(self.health, self._server)
        if reflects:
            reflection.enable_server_reflection([SERVICE], self._server, pool)
        address = f"127.0.0.1:{port}"
        self.port = (
            self._server.add_secure_port(address, credentials)
            if credentials
            else self._server.add_insecure_port(address)
        )
        self.url = f"grpc{'s' if credentials else ''}://127.0.0.1:{self.port}"
        self._server.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.stop(None).wait()

    def _add(self, request, context):
        if self.on_arrival:
            self.on_arrival(context)
        note = json_format.MessageToDict(request, preserving_proto_field_name=True)
        self.hits.append(GrpcHit(note, dict(context.invocation_metadata()), context.time_remaining()))
        return (self.on_add and self.on_add(request, context)) or request

    def _reject(self, request, context):
        context.abort(grpc.StatusCode.FAILED_PRECONDITION, "The notebook is closed.")
