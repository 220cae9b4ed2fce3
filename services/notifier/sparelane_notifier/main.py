from sparelane.notifier.v1 import notifier_pb2 as pb
from sparelane.runtime.service import Service
from sparelane_notifier import notices


def build(service: Service) -> None:
    service.history.append(notices.NOTICES)
    service.consume("bills", {("notice.issued",): notices.record_notices})
    service.read_of_bill(pb.ListNoticesRequest, notices.list_notices)
