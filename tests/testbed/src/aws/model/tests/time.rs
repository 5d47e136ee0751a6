//! The behaviour that depends on time, which is passed in here instead of waited for.

use std::time::{Duration, Instant};

use crate::aws::{
    Action, ApiError, GroupSpec, Health, Model, Reply, Request, ResourceQuery, Settings, Target, TargetDescription,
    TargetState,
};

const WRITE: Action = Action::RegisterTargets;
const READ: Action = Action::DescribeTargetHealth;
const INITIAL: TargetState = TargetState::Registered(Health::Initial);
const HEALTHY: TargetState = TargetState::Registered(Health::Healthy);

struct Account {
    model: Model,
    now: Instant,
    group: String,
}

impl Account {
    fn new(change: impl FnOnce(&mut Settings)) -> Self {
        let now = Instant::now();
        let mut model = Model::new(Settings::default(), now);
        model.configure(now, change);
        let group = model.create_group(GroupSpec::ip("web"));
        Self { model, now, group }
    }

    fn pass(&mut self, millis: u64) {
        self.now += Duration::from_millis(millis);
    }

    /// How many calls get through before the first is throttled.
    fn burst(&mut self, action: Action) -> usize {
        (0..1000).take_while(|_| self.model.admit(self.now, action).is_ok()).count()
    }

    fn apply(&mut self, request: Request) -> Result<Reply, String> {
        self.model.apply(self.now, &request).map_err(|ApiError { code, .. }| code)
    }

    fn register(&mut self, hosts: &[u8]) -> Result<Reply, String> {
        self.apply(Request::RegisterTargets { group: self.group.clone(), targets: targets(hosts) })
    }

    fn deregister(&mut self, hosts: &[u8]) {
        self.apply(Request::DeregisterTargets { group: self.group.clone(), targets: targets(hosts) }).unwrap();
    }

    fn states(&mut self) -> Vec<TargetState> {
        match self.apply(Request::DescribeTargetHealth { group: self.group.clone(), targets: Vec::new() }) {
            Ok(Reply::TargetHealth(targets)) => targets.iter().map(|target| target.state).collect(),
            other => panic!("{other:?}"),
        }
    }

    fn resources(&mut self, token: Option<String>) -> Result<(usize, Option<String>), String> {
        match self.apply(Request::GetResources(ResourceQuery { token, ..ResourceQuery::default() }))? {
            Reply::Resources { resources, next_token } => Ok((resources.len(), next_token)),
            other => panic!("{other:?}"),
        }
    }
}

fn targets(hosts: &[u8]) -> Vec<TargetDescription> {
    hosts.iter().map(|host| Target::new(format!("10.0.0.{host}"), 80).into()).collect()
}

#[test]
fn a_call_takes_from_its_category_and_from_the_account() {
    let mut account = Account::new(|_| {});
    assert_eq!(account.burst(WRITE), 20);
    assert_eq!(account.burst(Action::DeregisterTargets), 0);
    assert_eq!(account.burst(READ), 20);
    assert_eq!(account.burst(Action::GetResources), 15);
    account.pass(1000);
    assert_eq!((account.burst(WRITE), account.burst(READ)), (4, 6));
    account.pass(3_600_000);
    assert_eq!((account.burst(READ), account.burst(WRITE)), (40, 0));
}

#[test]
fn refill_is_smooth_or_stepped() {
    for (stepped, halves) in [(false, (2, 2)), (true, (0, 4))] {
        let mut account = Account::new(|settings| settings.stepped_refill = stepped);
        account.model.empty_buckets(account.now);
        account.pass(500);
        let first = account.burst(WRITE);
        account.pass(500);
        assert_eq!((first, account.burst(WRITE)), halves);
    }
}

#[test]
fn hammering_starves_only_if_throttled_calls_cost_tokens() {
    for (costly, expected) in [(false, 4), (true, 0)] {
        let mut account = Account::new(|settings| settings.throttled_calls_cost_tokens = costly);
        account.model.empty_buckets(account.now);
        let mut admitted = 0;
        for _ in 0..10 {
            account.pass(100);
            admitted += account.burst(WRITE);
        }
        assert_eq!(admitted, expected);
    }
}

#[test]
fn lifting_and_restoring_the_limits_leaves_full_buckets() {
    let mut account = Account::new(|settings| *settings = Settings::unlimited());
    assert_eq!(account.burst(WRITE), 1000);
    account.model.configure(account.now, |settings| *settings = Settings::default());
    assert_eq!(account.burst(WRITE), 20);
}

#[test]
fn a_target_is_checked_then_healthy_then_draining_then_gone() {
    let mut account = Account::new(|_| {});
    account.register(&[1]).unwrap();
    assert_eq!(account.states(), [INITIAL]);
    account.pass(5000);
    account.register(&[1]).unwrap();
    assert_eq!(account.states(), [HEALTHY]);
    account.deregister(&[1]);
    account.pass(299_000);
    account.deregister(&[1]);
    assert_eq!(account.states(), [TargetState::Draining]);
    account.pass(1000);
    assert_eq!(account.states(), []);
}

#[test]
fn draining_targets_count_against_the_quota_only_if_set() {
    for counts in [false, true] {
        let mut account = Account::new(|settings| {
            settings.targets_per_group = 2;
            settings.draining_counts_against_quota = counts;
        });
        assert_eq!(account.register(&[1, 2, 3]), Err("TooManyTargets".to_owned()));
        assert_eq!(account.states(), []);
        account.register(&[1, 2]).unwrap();
        account.deregister(&[1, 2]);
        account.register(&[1]).unwrap();
        assert_eq!(account.register(&[3]).is_err(), counts);
    }
}

#[test]
fn a_lagging_read_shows_the_past() {
    let mut account = Account::new(|settings| settings.read_lag = Duration::from_secs(2));
    account.register(&[1]).unwrap();
    account.pass(1000);
    account.deregister(&[1]);
    assert_eq!(account.states(), []);
    account.pass(1000);
    assert_eq!(account.states(), [INITIAL]);
    account.pass(1000);
    assert_eq!(account.states(), [TargetState::Draining]);
}

#[test]
fn a_deleted_group_leaves_the_tagging_api_hours_later() {
    let mut account = Account::new(|_| {});
    account.model.delete_group(account.now, &account.group);
    account.pass(3_600_000);
    assert_eq!(account.resources(None), Ok((1, None)));
    account.pass(2 * 3_600_000);
    assert_eq!(account.resources(None), Ok((0, None)));
}

#[test]
fn a_page_can_be_empty_and_its_token_expires() {
    let mut account = Account::new(|settings| settings.short_tagging_pages = true);
    let (count, token) = account.resources(None).unwrap();
    assert_eq!(count, 0);
    assert_eq!(account.resources(token.clone()), Ok((1, None)));
    account.pass(16 * 60_000);
    assert_eq!(account.resources(token), Err("PaginationTokenExpiredException".to_owned()));
}
