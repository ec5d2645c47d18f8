// The backlog, and the audit of batches.

import { h } from "../dom.js";
import { ago, amount, count, moment, plural } from "../format.js";
import { section, table, tile } from "./report.js";

/** @param {import("../answers.js").Status} status */
export function queueReport(status) {
  const { queued, queued_bytes: bytes, capacity_bytes: capacity, shards, notices, incidents } = status;
  const [oldest] = shards.flatMap((shard) => (shard.queued && shard.waiting_since) || []).sort();
  const fullness = capacity > 0 ? bytes / capacity : 0;
  const room = `${amount(bytes, "bytes")}${capacity > 0 ? ` of ${amount(capacity, "bytes")}` : ""} queued`;
  const batches = (/** @type {number} */ n) => plural(n, "batch", "batches");
  return [
    h("div", { class: "tiles" },
      tile("Backlog", batches(queued), oldest ? `${room}; the oldest came ${ago(oldest)}` : room, fullness > 0.8 ? "bad" : fullness > 0.6 ? "warning" : "good"),
      tile("Parked", batches(status.parked), "Waiting for a binary to be uploaded", status.parked ? "warning" : "good"),
      tile("Rejected", batches(status.rejected), "Set aside as unreadable", status.rejected ? "warning" : "good"),
      tile("Audit", status.balanced ? "Balanced" : status.lost ? `${batches(status.lost)} lost` : "Not balanced",
        `${count(status.counted)} counted of ${count(status.acknowledged)} acknowledged`, status.balanced ? "good" : "bad")),
    incidents.latest.length > 0 && section("Incidents", "Faults that are being worked around.", table([
      { title: "Since (UTC)", kind: "word", cell: ({ since }) => moment(Date.parse(since)) },
      { title: "Kind", kind: "word", cell: ({ kind }) => kind },
      { title: "Cause", kind: "text", cell: ({ subject, cause }) => `${subject}: ${cause}` },
      { title: "Next step", kind: "text", cell: ({ remedy }) => remedy ?? "" },
    ], incidents.latest)),
    section("Shards", "An idle shard makes no commits.", table([
      { title: "Shard", cell: ({ shard }) => count(shard) },
      { title: "Producers", kind: "number", cell: ({ producers }) => count(producers) },
      { title: "Queued", kind: "number", cell: (shard) => count(shard.queued) },
      { title: "Counted", kind: "number", cell: ({ counted }) => count(counted) },
      { title: "Last commit", kind: "number", cell: ({ last_commit: time }) => (time ? ago(time) : "never") },
    ], shards)),
    notices.length > 0 && section("Notices", "The latest bad input and losses.", table([
      { title: "Time (UTC)", kind: "word", cell: ({ time }) => moment(Date.parse(time)) },
      { title: "Notice", kind: "text", cell: ({ text }) => text },
    ], notices.toReversed())),
  ];
}
