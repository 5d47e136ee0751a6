//! Reading a scrape in Prometheus's text format.

/// One scrape of `/metrics`.
#[derive(Clone, Debug)]
pub struct Metrics {
    text: String,
}

impl Metrics {
    pub fn new(text: String) -> Self {
        Self { text }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// The sum of the series called `name` that have all of `labels`; 0 if there is none.
    pub fn sum(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        let pairs: Vec<_> = labels.iter().map(|(label, value)| format!("{label}={value:?}")).collect();
        let has =
            |series: &str, pair: &str| series.match_indices(pair).any(|(at, _)| series[..at].ends_with(['{', ',']));
        self.text
            .lines()
            .filter_map(|line| line.strip_prefix(name)?.rsplit_once(' '))
            .filter(|(series, _)| series.is_empty() || series.starts_with('{'))
            .filter(|(series, _)| pairs.iter().all(|pair| has(series, pair)))
            .filter_map(|(_, value)| value.parse::<f64>().ok())
            .fold(0.0, |sum, value| sum + value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sums_whole_names_and_whole_labels() {
        let scrape = r#"# HELP calls Calls made
calls{action="a b",outcome="ok"} 1
calls{action="c",outcome="ok"} 2
calls{reaction="c"} 4
calls_total 8
"#;
        let metrics = Metrics::new(scrape.to_owned());
        assert_eq!(metrics.sum("calls", &[]), 7.0);
        assert_eq!(metrics.sum("calls", &[("action", "c")]), 2.0);
        assert_eq!(metrics.sum("calls", &[("outcome", "ok"), ("action", "a b")]), 1.0);
        assert_eq!(metrics.sum("calls_total", &[]), 8.0);
        assert_eq!(metrics.sum("absent", &[]), 0.0);
    }
}
