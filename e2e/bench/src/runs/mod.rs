//! The runs.

mod fleet;
mod hundred;
mod limits;
mod neighbours;
mod scale_up;
mod single;

use std::fmt;

use anyhow::Result;
use clap::ValueEnum;

use crate::{figures::Figures, stage::Contender};

#[derive(Clone, Copy, ValueEnum)]
pub enum Run {
    /// One machine at a time
    Single,
    /// 0 to 100 machines, and back
    #[value(name = "100")]
    Hundred,
    /// 0 to 100 machines beside a dead site and a blocked cluster
    Neighbours,
    /// 0 to 1,000 machines, then idling, drift and a restart
    #[value(name = "1000")]
    Thousand,
    /// The same with 5,000
    #[value(name = "5000")]
    FiveThousand,
    /// The floor under various caps on clones, on a paused clock
    Limits,
}

impl Run {
    pub const USUAL: [Self; 5] = [
        Self::Single,
        Self::Hundred,
        Self::Neighbours,
        Self::Thousand,
        Self::Limits,
    ];

    pub fn suits(self, contender: &Contender) -> bool {
        !contender.is_peer() || matches!(self, Self::Single | Self::Hundred)
    }

    pub async fn make(self, contender: &Contender, seed: u64, out: &mut Figures) -> Result<()> {
        match self {
            Self::Single => single::run(contender, seed, out).await,
            Self::Hundred => hundred::run(contender, seed, out).await,
            Self::Neighbours => neighbours::run(contender, seed, out).await,
            Self::Thousand => fleet::run(contender, seed, 1000, out).await,
            Self::FiveThousand => fleet::run(contender, seed, 5000, out).await,
            Self::Limits => limits::run(seed, out).await,
        }
    }
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}
