// The shapes of the server's answers. Values are in the event's unit, and times are RFC 3339.

/**
 * @typedef {{name: string, unit: string, kind: string, samples: number}} EventType
 * @typedef {{first: string, last: string, events: EventType[], labels: Record<string, string[]>, releases?: Release[]}} Catalog
 * @typedef {{service: string, label: string, value: string, first: string}} Release
 * @typedef {{unit: string, from?: string, to?: string, start: string, step_seconds: number, values: number[]}} Timeline
 *
 * @typedef {{self: number[], total: number[], base_self?: number[], base_total?: number[]}} Weights
 * @typedef {object} Flame
 * @property {string} event
 * @property {string} unit
 * @property {string} [kind]
 * @property {number} total
 * @property {number} samples
 * @property {number} [base_total]
 * @property {number} unfocused_total counts the stacks out of focus too; shares are of this
 * @property {number} [base_unfocused_total]
 * @property {number} left_out how many of the lightest nodes are missing
 * @property {string[]} [notes] where the answer is less exact than the question
 * @property {string[]} names
 * @property {Weights & {name: number[], depth: number[], kind: string}} nodes in preorder
 * @property {Weights} functions indexed like names
 * @property {string} [empty] why nothing matches
 *
 * @typedef {{name: string, value: number}} Call
 * @typedef {{binary: string, file: string, line: number, start_line: number, self: number, total: number}} Place
 * @typedef {{name: string, self: number, total: number, callers: Call[], callees: Call[], places: Place[]}} FunctionDetail each list has the largest first
 * @typedef {{value: string, total: number, base_total?: number}} Group
 *
 * @typedef {{service: string, binary: string, reason: string, samples: number, advice: string}} Stop
 * @typedef {{build_id: string, binary: string, samples: number, leaf_samples: number, stored: string, next_step: string}} Missing
 * @typedef {{service: string, reason: string, samples: number, advice: string}} RuntimeError
 * @typedef {{event: string, samples: number, stops: Stop[], runtime_errors: RuntimeError[], missing: {samples: number, binaries: Missing[]}}} Health
 *
 * @typedef {Record<"acknowledged" | "counted" | "queued" | "queued_bytes" | "capacity_bytes" | "parked" | "rejected" | "lost", number>} Audit
 * @typedef {Audit & {shard: number, producers: number, last_commit?: string, waiting_since?: string}} Shard
 * @typedef {{kind: string, subject: string, cause: string, remedy?: string, since: string}} Incident
 * @typedef {Audit & {balanced: boolean, shards: Shard[], notices: {time: string, text: string}[], incidents: {latest: Incident[]}}} Status
 *
 * @typedef {{key: string, format: string, bytes: number, sha256: string, url: string}} ProfileFile
 * @typedef {{binary: string, arch: string, samples: number, date: string, reason: string}} SkippedProgram
 * @typedef {object} Manifest
 * @property {string} binary
 * @property {string} arch
 * @property {string} date
 * @property {string} [from]
 * @property {string} [to]
 * @property {string} event
 * @property {boolean} branch_stacks
 * @property {number} samples
 * @property {number} coverage
 * @property {number} functions
 * @property {string} compiler
 * @property {{build_id: string, samples: number, left_out?: string}[] | null} builds
 * @property {string[] | null} hosts
 * @property {string[] | null} services
 * @property {ProfileFile[]} files
 * @property {{date: string, reason: string}} [skipped]
 *
 * @typedef {object} Regression shares are percentages of the service
 * @property {string} service
 * @property {string} [arch] if the service ran on several
 * @property {string} function
 * @property {string} at
 * @property {number} before
 * @property {number} after
 * @property {number} change
 * @property {number} high
 * @property {string} [release]
 * @property {string} [label] if the step lies between its values base and value
 * @property {string} [base]
 * @property {string} [value]
 * @property {string[]} hosts
 * @property {number} host_count
 * @property {number} service_hosts
 *
 * @typedef {{
 *   "ui/api/catalog": Catalog,
 *   "ui/api/timeline": Timeline,
 *   "ui/api/flame": Flame,
 *   "ui/api/function": FunctionDetail,
 *   "ui/api/annotate": import("./profile/annotation.js").Annotated,
 *   "ui/api/breakdown": {groups: Group[]},
 *   "ui/api/health": Health,
 *   "api/v1/status": Status,
 *   "api/v1/afdo": {profiles: Manifest[], skipped?: SkippedProgram[], unreadable?: string[]},
 *   "api/v1/regressions": {searched?: string, regressions: Regression[], notes?: string[]},
 * }} Routes
 */

export {};
