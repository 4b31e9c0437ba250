import type { VNode } from 'preact'
import { useEffect, useState } from 'preact/hooks'

import { get, path } from '../api/rest'
import type { Metric, Sandbox } from '../api/types'
import { Empty } from '../ui/parts'
import { usePoll } from '../ui/poll'
import { bytes } from '../ui/text'

interface Sample extends Metric {
  time: number
}

const every = 3_000
const span = 10 * 60_000

/** Measures a sandbox for as long as its page is open. The gateway itself keeps no history. */
export function useSamples({ sandboxID }: Sandbox): Sample[] {
  const [samples, setSamples] = useState<Sample[]>([])
  const { value } = usePoll(
    sandboxID,
    (signal) => get<Metric[]>(path`/sandboxes/${sandboxID}/metrics`, signal),
    every / 1000,
  )
  useEffect(() => {
    const time = Date.now()
    setSamples((before) => [
      ...before.filter((s) => s.time > time - span),
      ...(value ?? []).map((metric) => ({ ...metric, time })),
    ])
  }, [value])
  return samples
}

interface ChartProps {
  title: string
  samples: Sample[]
  value: (sample: Sample) => number
  limit: number
  show: (value: number) => string
}

function Chart({ title, samples, value, limit, show }: ChartProps): VNode {
  const now = Date.now()
  const shown = Math.max(now - (samples[0]?.time ?? now), 60_000)
  const line = samples.map((s, i) => {
    // The line breaks where the sandbox was not measured.
    const joined = s.time - (samples[i - 1]?.time ?? 0) < 10 * every
    const at = `${100 - (100 * (now - s.time)) / shown},${100 - 100 * Math.min(value(s) / (limit || 1), 1)}`
    return joined ? `L${at}` : `M${at} h0`
  })
  const values = samples.map(value)
  return (
    <section class="card">
      <h2>{title}</h2>
      <p class="figure">
        {show(values.at(-1) ?? 0)} <span class="dim">of {show(limit)}</span>
      </p>
      <svg
        class="chart"
        viewBox="0 0 100 100"
        preserveAspectRatio="none"
        role="img"
        aria-label={`${title}, at most ${show(Math.max(...values))}`}
      >
        <path class="grid" d="M0,0 H100 M0,50 H100 M0,100 H100" />
        <path d={line.join(' ')} />
      </svg>
      <p class="axis dim">
        <span>{Math.round(shown / 1000)} s ago</span> <span>now</span>
      </p>
    </section>
  )
}

export function Usage({ samples }: { samples: Sample[] }): VNode {
  const last = samples.at(-1)
  if (!last) {
    return (
      <Empty title="There are no measurements yet.">A sandbox is measured while it runs and its page is open.</Empty>
    )
  }
  return (
    <>
      <div class="cards">
        <Chart title="Memory" samples={samples} value={(s) => s.memUsed} limit={last.memTotal} show={bytes} />
        <Chart
          title="CPU"
          samples={samples}
          value={(s) => s.cpuUsedPct}
          limit={100}
          show={(percent) => `${Math.round(percent)}%`}
        />
      </div>
      <p class="dim">
        Measured since you opened this sandbox, for up to ten minutes. Its disk holds {bytes(last.diskUsed)}.
      </p>
    </>
  )
}
