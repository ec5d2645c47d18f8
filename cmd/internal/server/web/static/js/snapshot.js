// All that is on show comes from one snapshot of the samples, which the server keeps while uploads go on.

import { announce, toast } from "./banner.js";
import { Failure, request, root } from "./connection.js";
import { generation, refresh } from "./loader.js";

/** After so many snapshots in a row were lost at once, the page does without one until it is refreshed. */
const mostLosses = 3;
const atOnceMilliseconds = 5000;

/** @typedef {{generation: number, id: Promise<string>, opened: number, lossesBefore: number, lostAtOnce?: boolean}} Snapshot */

/** @type {Snapshot | undefined} */
let latest;

function currentSnapshot() {
  if (latest?.generation === generation) return latest;
  const lossesBefore = latest?.lostAtOnce ? latest.lossesBefore + 1 : 0;
  const unpinned = lossesBefore >= mostLosses;
  announce("unpinned", unpinned && "The server keeps losing this page's snapshot, so figures may be of different moments. A load balancer must keep each browser on one server.");
  /** @type {Snapshot} */
  const snapshot = { generation, id: unpinned ? Promise.resolve("") : open(), opened: performance.now(), lossesBefore };
  snapshot.id.catch(() => latest === snapshot && (latest = undefined));
  return (latest = snapshot);
}

/** @returns {Promise<string>} */
const open = async () => JSON.parse(await (await request(`${root}ui/api/snapshot`, { cache: "no-store" })).text()).id;

/**
 * If the server has lost the snapshot, as in a restart, the whole page moves on to a new one.
 * @param {string} url
 * @param {AbortSignal} [signal]
 */
export async function requestInSnapshot(url, signal) {
  const snapshot = currentSnapshot();
  try {
    return await request(url, { signal, headers: { "Fleetprof-Snapshot": await snapshot.id } });
  } catch (error) {
    if (error instanceof Failure && error.status === 410 && snapshot.generation === generation) {
      snapshot.lostAtOnce = performance.now() - snapshot.opened < atOnceMilliseconds;
      toast("The page has moved on to the latest samples");
      refresh();
    }
    throw error;
  }
}
