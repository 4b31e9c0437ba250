// The answers of the gateway, as far as the console uses them. sandbox/gateway/openapi.yaml describes them.

export type State = 'pending' | 'running' | 'suspended' | 'failed'

export interface Share {
  privateBytes: number
  sharedBytes: number
}

export interface Sandbox {
  sandboxID: string
  name?: string
  templateID: string
  image?: string
  status: State
  reason?: string
  startedAt: string
  endAt: string
  lifecycle: { onTimeout: 'kill' | 'pause' }
  cpuCount: number
  memoryMB: number
  metadata?: Record<string, string>
  capabilities: string[]
  parent?: string
  snapshotID?: string
  memory?: Share
  disk?: Share
}

export interface Snapshot {
  snapshotID: string
  names: string[]
  sandboxID: string
  createdAt: string
  expiresAt?: string
  sizeBytes: number
  disk?: Share
}

export interface Key {
  name: string
  sandboxes: number
  maxSandboxes: number
  snapshotBytes: number
  maxSnapshotBytes: number
  maxForkCount: number
  maxUploadBytes: number
}

export interface Overview {
  namespace: string
  key: Key
  sandboxes: Sandbox[]
  snapshots: Snapshot[]
}

export interface Template {
  templateID: string
  image: string
  cpuCount: number
  memoryMB: number
  warm: boolean
  built: boolean
  buildStatus: string
  tags: string[]
  capabilities: { default?: string[]; allowed?: string[] }
  allowed: { images?: string[]; cpus?: number; memory?: string | number; builds?: boolean }
  builds?: { buildID: string; status: string; createdAt: string }[]
}

export interface Build {
  status: string
  logs: string[]
  reason?: { message: string }
}

export interface LogEntry {
  timestamp: string
  level: string
  message: string
  fields: { source: 'command' | 'stdout' | 'stderr' | 'exit'; pid: string }
}

export interface Metric {
  cpuUsedPct: number
  memUsed: number
  memTotal: number
  diskUsed: number
}

export interface Denial {
  kind: string
  target: string
  reason: string
  count: number
  grantable?: string[]
}

export interface Preview {
  url: string
  port: number
  expiresAt: string
}

export interface Entry {
  name: string
  path: string
  type?: 'FILE_TYPE_FILE' | 'FILE_TYPE_DIRECTORY' | 'FILE_TYPE_SYMLINK'
  size?: string
  permissions?: string
  symlinkTarget?: string
}

export interface CommandEvent {
  start?: { pid: number }
  data?: { pty?: string }
  end?: { status?: string }
}
