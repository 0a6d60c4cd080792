//! The loop that runs every planner: decide, observe or act, and decide again.

use std::{convert::Infallible, time::Duration};

use capve_plan::{
    Cause, Reason,
    engine::{Lifetime, Observation, Observations, Outcome, Pending, Plan, Query, Step},
};
use tokio::time::Instant;

use crate::ReconcileError;

/// How long an answer with [`Lifetime::Proof`] may be used.
const PROOF_LIFETIME: Duration = Duration::from_secs(1);

/// Far more steps than any reconcile takes, so that a faulty planner cannot loop for ever.
const MAX_STEPS: usize = 500;

/// Connects a planner to the world.
pub trait Executor {
    /// What the planner can ask to have done.
    type Action;
    /// What the planner gives when it is done.
    type Output;

    /// Calls the planner.
    fn decide(&mut self, observations: &Observations) -> Plan<Self::Action, Self::Output>;

    /// Answers the planner's queries.
    fn observe(
        &mut self,
        queries: Vec<Query>,
    ) -> impl Future<Output = Result<Vec<Observation>, ReconcileError>>;

    /// Carries an action out. Gives an outcome if the action ends the run.
    fn act(
        &mut self,
        action: Self::Action,
        observations: &mut Observations,
    ) -> impl Future<Output = Result<Option<Outcome<Self::Output>>, ReconcileError>>;
}

/// Runs a planner until it is done, waits or is blocked.
pub async fn run<E: Executor>(
    executor: &mut E,
    observations: &mut Observations,
) -> Result<Outcome<E::Output>, ReconcileError> {
    let mut proven_at = Instant::now();
    for _ in 0..MAX_STEPS {
        if proven_at.elapsed() > PROOF_LIFETIME {
            observations.expire(Lifetime::Proof);
        }
        // The futures are boxed because a burst has many machines, and each needs them only briefly.
        match executor.decide(observations) {
            Ok(Step::Done(output)) => return Ok(Outcome::Done(output)),
            Ok(Step::Act(action)) => {
                if let Some(outcome) = Box::pin(executor.act(action, observations)).await? {
                    return Ok(outcome);
                }
                observations.expire(Lifetime::UntilAction);
            }
            Err(Pending::Observe(queries)) => {
                let new = Box::pin(executor.observe(queries)).await?;
                if new.iter().any(|it| it.lifetime() == Lifetime::Proof) {
                    observations.expire(Lifetime::Proof);
                    proven_at = Instant::now();
                }
                observations.extend(new);
            }
            Err(Pending::Wait(cause, delay)) => return Ok(Outcome::Wait(cause, delay)),
            Err(Pending::Block(cause)) => return Ok(Outcome::Block(cause)),
        }
    }
    let message = format!("{MAX_STEPS} steps in a row have made no progress");
    Err(Cause::new(Reason::ProxmoxCallFailed, message).into())
}

/// Runs a check that only observes. Fails with the cause if the check waits or is blocked.
pub async fn evaluate<T>(
    observations: &mut Observations,
    check: impl FnMut(&Observations) -> Result<T, Pending>,
    observe: impl AsyncFnMut(Vec<Query>) -> Result<Vec<Observation>, Cause>,
) -> Result<T, Cause> {
    let outcome = run(&mut ReadOnly { check, observe }, observations).await;
    outcome.map_err(ReconcileError::into_cause)?.into_result()
}

struct ReadOnly<C, O> {
    check: C,
    observe: O,
}

impl<T, C, O> Executor for ReadOnly<C, O>
where
    C: FnMut(&Observations) -> Result<T, Pending>,
    O: AsyncFnMut(Vec<Query>) -> Result<Vec<Observation>, Cause>,
{
    type Action = Infallible;
    type Output = T;

    fn decide(&mut self, observations: &Observations) -> Plan<Infallible, T> {
        (self.check)(observations).map(Step::Done)
    }

    async fn observe(&mut self, queries: Vec<Query>) -> Result<Vec<Observation>, ReconcileError> {
        Ok((self.observe)(queries).await?)
    }

    async fn act(
        &mut self,
        action: Infallible,
        _: &mut Observations,
    ) -> Result<Option<Outcome<T>>, ReconcileError> {
        match action {}
    }
}
