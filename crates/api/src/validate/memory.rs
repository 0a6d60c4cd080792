//! The sizes that a VM can have if its memory can be hot-plugged.

/// The layout of hot-pluggable memory: a fixed part, then banks of 32 modules. The module size
/// doubles with each bank. A VM whose memory ends inside a module does not start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemoryModules {
    /// The size of the fixed part.
    pub fixed_mib: u64,
    /// The size of each module in the first bank.
    pub first_mib: u64,
}

impl MemoryModules {
    /// The layout of a VM without huge pages of 1 GiB.
    pub const USUAL: Self = Self {
        fixed_mib: 1024,
        first_mib: 512,
    };

    /// Fails, naming the nearest sizes that work, unless `mib` is a whole number of modules.
    pub fn check(self, mib: u64) -> Result<(), String> {
        const MAX_MODULES: u64 = 255;
        let (mut size, mut smaller) = (self.fixed_mib, None);
        for module in 0..MAX_MODULES {
            if size >= mib {
                break;
            }
            smaller = Some(size);
            size += self.first_mib << (module / 32);
        }
        let nearest = match smaller {
            _ if size == mib => return Ok(()),
            Some(smaller) if size > mib => format!("{smaller} or {size}"),
            _ => size.to_string(),
        };
        Err(format!(
            "{mib} MiB is not a whole number of Proxmox's memory modules; use {nearest}"
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn modules_double_after_each_bank_and_a_refusal_names_the_nearest_sizes() {
        let check = |mib| MemoryModules::USUAL.check(mib);
        for mib in [1024, 1536, 17_408, 18_432, 50_176, 52_224, 66_560] {
            assert_eq!(check(mib), Ok(()), "{mib}");
        }
        for (mib, nearest) in [
            (512, "use 1024"),
            (1280, "use 1024 or 1536"),
            (17_920, "use 17408 or 18432"),
            (65_536, "use 64512 or 66560"),
            (u64::MAX, "use 4113408"),
        ] {
            let problem = check(mib).unwrap_err();
            assert!(problem.ends_with(nearest), "{problem}");
        }
    }
}
