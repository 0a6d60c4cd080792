//! What a planner, or one phase of it, can return.

use std::time::Duration;

use super::Query;
use crate::{Cause, Reason};

/// The next step of a planner whose actions are `A`, or the reason why there is none yet.
pub type Plan<A, T = ()> = Result<Step<A, T>, Pending>;

/// What a planner has decided.
#[derive(Clone, Debug, PartialEq)]
pub enum Step<A, T = ()> {
    /// Carry this action out, and decide again.
    Act(A),
    /// Nothing is left to do, and this is the result.
    Done(T),
}

/// Why a planner has no step yet.
#[derive(Clone, Debug, PartialEq)]
pub enum Pending {
    /// Answer these queries, and decide again.
    Observe(Vec<Query>),
    /// Something is under way. The object is enqueued when that ends, or after the delay.
    Wait(Cause, Option<Duration>),
    /// Nothing can be done until the operator acts.
    Block(Cause),
}

/// The result of a planner that has no action and no query left.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome<T = ()> {
    /// See [`Step::Done`].
    Done(T),
    /// See [`Pending::Wait`].
    Wait(Cause, Option<Duration>),
    /// See [`Pending::Block`].
    Block(Cause),
}

/// Unwraps the result of a phase that is done, or returns the action that the phase needs first.
macro_rules! done {
    ($step:expr) => {
        match $step {
            $crate::engine::Step::Done(value) => value,
            $crate::engine::Step::Act(action) => return Ok(action.into()),
        }
    };
}
pub(crate) use done;

/// Turns a phase's wait into a value, so that other phases can go on in the meantime.
pub(crate) fn defer<A, T>(plan: Plan<A, T>) -> Plan<A, Outcome<T>> {
    match plan {
        Ok(Step::Act(action)) => Ok(Step::Act(action)),
        Ok(Step::Done(value)) => Ok(Step::Done(Outcome::Done(value))),
        Err(pending) => Outcome::of(Err(pending)).map(Step::Done),
    }
}

/// Turns a block into a value, so that another host or template can be tried.
pub(crate) fn unless_blocked<T>(result: Result<T, Pending>) -> Result<Result<T, Cause>, Pending> {
    match result {
        Err(Pending::Block(cause)) => Ok(Err(cause)),
        other => other.map(Ok),
    }
}

/// A delay of at least one second.
pub(crate) fn seconds(count: i64) -> Duration {
    Duration::from_secs(count.max(1).unsigned_abs())
}

impl Pending {
    pub(crate) fn wait(reason: Reason, message: impl Into<String>) -> Self {
        Self::Wait(Cause::new(reason, message), None)
    }

    pub(crate) fn wait_for(seconds_left: i64, reason: Reason, message: impl Into<String>) -> Self {
        Self::Wait(Cause::new(reason, message), Some(seconds(seconds_left)))
    }

    pub(crate) fn block(reason: Reason, message: impl Into<String>) -> Self {
        Self::Block(Cause::new(reason, message))
    }

    pub(crate) fn map_cause(self, change: impl FnOnce(Cause) -> Cause) -> Self {
        match self {
            Self::Observe(_) => self,
            Self::Wait(cause, delay) => Self::Wait(change(cause), delay),
            Self::Block(cause) => Self::Block(change(cause)),
        }
    }
}

impl<T> Outcome<T> {
    /// The outcome of a check. Only the check's queries remain pending.
    pub(crate) fn of(check: Result<T, Pending>) -> Result<Self, Pending> {
        match check {
            Ok(value) => Ok(Self::Done(value)),
            Err(Pending::Wait(cause, delay)) => Ok(Self::Wait(cause, delay)),
            Err(Pending::Block(cause)) => Ok(Self::Block(cause)),
            Err(queries) => Err(queries),
        }
    }

    /// The result, for a phase that cannot go on without it.
    pub(crate) fn require(self) -> Result<T, Pending> {
        match self {
            Self::Done(value) => Ok(value),
            Self::Wait(cause, delay) => Err(Pending::Wait(cause, delay)),
            Self::Block(cause) => Err(Pending::Block(cause)),
        }
    }

    /// The result, or the cause of the wait or the block.
    pub fn into_result(self) -> Result<T, Cause> {
        match self {
            Self::Done(value) => Ok(value),
            Self::Wait(cause, _) | Self::Block(cause) => Err(cause),
        }
    }
}

impl<A, T> From<A> for Step<A, T> {
    fn from(action: A) -> Self {
        Self::Act(action)
    }
}

impl From<Cause> for Pending {
    fn from(cause: Cause) -> Self {
        Self::Block(cause)
    }
}
