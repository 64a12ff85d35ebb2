//! Shares the machine's cores among runners. Each runner divides its part among its containers.

use creel_model::wire::runner::CpuDemand;

const CORE: u64 = 1000;

/// The millicores that each runner may use on a machine with this many whole `cores`, or `None`
/// for one that need not hold back.
///
/// Runners get shares in proportion to their leases. What one cannot use, since each container
/// fills one core at most, goes to the others in the same proportion.
pub fn limits(cores: u64, demands: &[CpuDemand]) -> Vec<Option<u64>> {
    let weight = |at: usize| u128::from(demands[at].millicores.max(1));
    let usable = |at: usize| u128::from(demands[at].containers.min(cores)) * u128::from(CORE);

    let mut competing: Vec<_> = (0..demands.len()).filter(|at| usable(*at) > 0).collect();
    // The runners that need the least for their weight come first, so that what they leave is passed on.
    competing.sort_by(|a, b| (usable(*a) * weight(*b)).cmp(&(usable(*b) * weight(*a))));

    let mut limits = vec![None; demands.len()];
    let mut spare = u128::from(cores) * u128::from(CORE);
    let mut weights: u128 = competing.iter().map(|at| weight(*at)).sum();
    for at in competing {
        let share = spare * weight(at) / weights;
        if share < usable(at) {
            limits[at] = Some((share as u64).max(1));
        }
        spare -= share.min(usable(at));
        weights -= weight(at);
    }
    limits
}

#[cfg(test)]
mod tests {
    use super::*;

    fn share<const N: usize>(cores: u64, demands: [(u64, u64); N]) -> Vec<Option<u64>> {
        limits(cores, &demands.map(|(millicores, containers)| CpuDemand { millicores, containers }))
    }

    #[test]
    fn nobody_is_limited_without_competition() {
        assert_eq!(share(2, [(500, 8), (0, 0)]), [None, None]);
        assert_eq!(share(4, [(100, 2), (3000, 2)]), [None, None]);
    }

    #[test]
    fn competing_runners_share_by_their_leases() {
        assert_eq!(share(2, [(1500, 3), (500, 5)]), [Some(1500), Some(500)]);
        assert_eq!(share(2, [(300, 3), (100, 5)]), [Some(1500), Some(500)]);
    }

    #[test]
    fn what_one_runner_cannot_use_goes_to_the_others() {
        assert_eq!(share(4, [(300, 4), (3000, 1), (100, 4)]), [Some(2250), None, Some(750)]);
    }
}
