// What the API returns. Times are milliseconds since the Unix epoch, and sizes are bytes.

type Child = Node | string | number | false | null | undefined;

/** Builds a page. `signal` aborts when the user leaves it. */
type Page = (signal: AbortSignal, name: string) => Node[];

/** A column of a table. Its style is a list of classes, of which `minor` hides it in a narrow window. */
type Column<T> = [heading: string, cell: (row: T) => Child, style?: string];

interface Session {
  user: { name: string };
  cluster: string;
}

interface Resource {
  millicores: number;
  memory: number;
  disk: number;
}

interface Sample {
  at: number;
  term: number;
  capacity: Resource;
  used: Resource;
  tasks_succeeded: number;
  tasks_failed: number;
}

interface Queue {
  name: string;
  stopped: boolean;
  guarantee: Resource;
  guarantee_setting: string | null;
  limit_setting: string | null;
  at_limit: boolean;
  below_guarantee: boolean;
  users: Record<string, Resource>;
  used: Resource;
  demand: Resource;
  share: number;
  running_apps: number;
  waiting_apps: number;
}

interface Overview {
  now: Sample;
  history: Sample[];
  nodes: Record<string, number>;
  containers: number;
  running_apps: number;
  waiting_apps: number;
}

interface App {
  id: string;
  name: string;
  user: string;
  queue: string;
  kind: string;
  priority: number;
  state: string;
  node: string | null;
  fuel: number;
  tasks: Record<"total" | "waiting" | "running" | "paused" | "succeeded" | "failed", number>;
  held: Resource;
  containers: number;
  tracking: string;
  activity: string | null;
  submitted: number;
  opened: number;
  started: number | null;
  ending: { exit_code: number; message: string; at: number; expires: number } | null;
  journal: number;
}

interface Attempt {
  number: number;
  node: string;
  started: number;
  ended: number | null;
  message: string;
}

interface AppDetail extends App {
  reasons: string[];
  history: Attempt[];
  may_modify: boolean;
}

interface Step {
  name: string;
  after: string[];
  tasks: number | null;
}

/** What a step's finished tasks add up to, from the first one's start to the last one's end. */
type Tally = Record<"succeeded" | "failed" | "reused" | "start" | "end", number>;

interface TaskName {
  step?: string;
  index: number;
}

interface Task extends TaskName {
  item: string;
  values?: Record<string, string>;
  state: string;
  phase?: string;
  attempts: number;
  exit_code: number;
  cause: string | null;
  message: string | null;
  node: string;
  started: number | null;
  seconds: number;
  fuel: number;
  peak_memory: number;
  cached: boolean;
}

interface LogExcerpt extends Record<"stdout" | "stderr", { skipped: number; text: string }> {
  task: Task | null;
}

interface Pool {
  name: string;
  max_nodes: number;
  nodes: string[];
  pending: { node: string; asked: string }[];
  stopping: string[];
  last_error: { at: string; message: string } | null;
  retry_at: string | null;
}

interface ClusterNode {
  name: string;
  pool: string | null;
  ends: number | null;
  state: string;
  offer: {
    rack: string;
    labels: string[];
    address: string;
    capacity: Resource;
    allowance: Resource;
  };
  vitals: {
    unhealthy: string | null;
    cache_bytes: number;
    cache_files: number;
    cache_hits: number;
    fetches: number;
    compilations: number;
  };
  used: Resource;
  containers: number;
  heard: number | null;
  connected: boolean;
  reason: string | null;
}

interface Container {
  id: string;
  app: string;
  user: string;
  resource: Resource;
  master: boolean;
}
