"""Call a metric on a batch of one source."""

from mocamp.metrics.base import Comparison


def statistics(metric, hypotheses, references):
    return metric.statistics([Comparison(hypotheses, references)])[0]


def judge(metric, hypotheses, reference):
    return metric.judge([Comparison(hypotheses, [reference])])[0]
