import type { VNode } from 'preact'
import { useState } from 'preact/hooks'

import { messageOf } from './text'

interface Job {
  what: string
  failure?: string
}

/** Runs a change, and shows it until it is done. A failure stays until it is dismissed. */
export type Perform = (what: string, work: () => Promise<unknown>) => void

export function useJobs(afterEach: () => void): [Perform, VNode] {
  const [jobs, setJobs] = useState<Job[]>([])
  const replace = (job: Job, ...by: Job[]): void =>
    setJobs((all) => all.flatMap((each) => (each === job ? by : [each])))
  const perform: Perform = (what, work) => {
    const job = { what }
    setJobs((all) => [...all, job])
    work()
      .then(
        () => replace(job),
        (error: unknown) => replace(job, { what, failure: messageOf(error) }),
      )
      .finally(afterEach)
  }
  const view = (
    <div class="jobs" role="status">
      {jobs.map((job) =>
        job.failure === undefined ? (
          <div class="job busy">{job.what}…</div>
        ) : (
          <div class="job failure" role="alert">
            <span>
              <strong>{job.what} has failed.</strong> {job.failure}
            </span>
            <button onClick={() => replace(job)}>Dismiss</button>
          </div>
        ),
      )}
    </div>
  )
  return [perform, view]
}
