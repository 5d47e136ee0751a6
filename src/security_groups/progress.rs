//! How far a job, or a set of jobs, has come.

use crate::model::Problem;

#[derive(Debug, PartialEq)]
pub enum Progress {
    Done,
    /// There is neither success nor failure to report yet.
    Pending,
    Failed(Problem),
}

impl Progress {
    /// The first failure if there is one, so that a slow job does not hide it.
    pub fn of_all(jobs: impl IntoIterator<Item = Self>) -> Self {
        let mut overall = Self::Done;
        for job in jobs {
            match job {
                Self::Done => {}
                Self::Pending => overall = Self::Pending,
                Self::Failed(_) => return job,
            }
        }
        overall
    }
}
