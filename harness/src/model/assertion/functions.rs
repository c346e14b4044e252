//! The functions of JMESPath Community, Kyverno and Chainsaw that the library lacks.

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use jpx_core::functions::Function;
use jpx_core::{Context, ErrorReason, JmespathError, Runtime, SearchResult, ValueExt};
use regex::Regex;
use serde_json::{Map, Value, json};

use super::Question;

/// The variable that holds the cluster's answers, and the mark of an error that asks for one. No user can spell it.
pub const ANSWERS: &str = "\0";

type Outcome<T = Value> = Result<T, String>;
type Body = fn(Arguments) -> Outcome;

const ON_THE_CLUSTER: [&str; 5] = [
    "x_k8s_get",
    "x_k8s_list",
    "x_k8s_exists",
    "x_k8s_resource_exists",
    "x_k8s_server_version",
];

/// The names of each function, the most arguments that it takes, and what it does.
const FUNCTIONS: &[(&[&str], usize, Body)] = &[
    (&["list_of"], usize::MAX, |it| Ok(it.0.into())),
    (&["map_of"], usize::MAX, |it| object(it.0.chunks(2))),
    (&["slice_of"], 4, slice),
    (&["to_string"], 1, |it| match it.any(0)? {
        Value::Number(own) if own.is_f64() => Ok(it.spelled(0)?.into()),
        other => Ok(other
            .as_str()
            .map_or_else(|| other.to_string(), String::from)
            .into()),
    }),
    (&["add"], 2, |it| number(it.number(0)? + it.number(1)?)),
    (&["subtract"], 2, |it| number(it.number(0)? - it.number(1)?)),
    (&["multiply"], 2, |it| number(it.number(0)? * it.number(1)?)),
    (&["divide"], 2, |it| number(it.number(0)? / it.number(1)?)),
    (&["divide_whole"], 2, |it| {
        number((it.number(0)? / it.number(1)?).floor())
    }),
    (&["modulo"], 2, |it| number(it.number(0)? % it.number(1)?)),
    (&["round"], 2, |it| {
        it.number(1)
            .map(|digits| 10f64.powf(digits))
            .and_then(|scale| number((it.number(0)? * scale).round() / scale))
    }),
    (&["to_upper", "upper"], 1, |it| {
        Ok(it.text(0)?.to_uppercase().into())
    }),
    (&["to_lower", "lower"], 1, |it| {
        Ok(it.text(0)?.to_lowercase().into())
    }),
    (&["trim_space"], 1, |it| Ok(it.text(0)?.trim().into())),
    (&["trim"], 2, |it| {
        Ok(it.text(0)?.trim_matches(it.characters(1)?).into())
    }),
    (&["trim_left"], 2, |it| {
        Ok(it.text(0)?.trim_start_matches(it.characters(1)?).into())
    }),
    (&["trim_right"], 2, |it| {
        Ok(it.text(0)?.trim_end_matches(it.characters(1)?).into())
    }),
    (&["trim_prefix"], 2, |it| {
        Ok(it
            .text(0)?
            .strip_prefix(it.text(1)?)
            .unwrap_or(it.text(0)?)
            .into())
    }),
    (&["truncate"], 2, |it| {
        Ok(it
            .text(0)?
            .chars()
            .take(it.number(1)? as usize)
            .collect::<String>()
            .into())
    }),
    (&["concat"], 2, |it| {
        Ok([it.text(0)?, it.text(1)?].concat().into())
    }),
    (&["as_string"], 1, |it| Ok(it.any(0)?.as_str().into())),
    (&["compare"], 2, |it| {
        Ok((it.text(0)?.cmp(it.text(1)?) as i8).into())
    }),
    (&["equal_fold"], 2, |it| {
        Ok((it.text(0)?.to_lowercase() == it.text(1)?.to_lowercase()).into())
    }),
    (&["replace", "replace_all"], 4, |it| {
        Ok(it
            .text(0)?
            .replacen(it.text(1)?, it.text(2)?, it.limit(3)?)
            .into())
    }),
    (&["split"], 3, split),
    (&["wildcard", "pattern_match"], 2, wildcard),
    (&["regex_match"], 2, |it| {
        Ok(it.regex(0)?.is_match(&it.spelled(1)?).into())
    }),
    (&["regex_replace_all"], 3, |it| {
        Ok(it
            .regex(0)?
            .replace_all(&it.spelled(1)?, it.spelled(2)?)
            .into())
    }),
    (&["regex_replace_all_literal"], 3, |it| {
        Ok(it
            .regex(0)?
            .replace_all(&it.spelled(1)?, regex::NoExpand(&it.spelled(2)?))
            .into())
    }),
    (&["to_boolean"], 1, |it| {
        it.text(0)?
            .to_lowercase()
            .parse::<bool>()
            .map(Value::from)
            .map_err(said)
    }),
    (&["base64_encode"], 1, |it| {
        Ok(BASE64.encode(it.text(0)?).into())
    }),
    (&["base64_decode"], 1, |it| {
        Ok(String::from_utf8_lossy(&BASE64.decode(it.text(0)?).map_err(said)?).into())
    }),
    (&["json_parse", "parse_json"], 1, |it| {
        serde_json::from_str(it.text(0)?).map_err(said)
    }),
    (&["parse_yaml"], 1, |it| {
        Ok(crate::util::yaml::documents_of("the text", it.text(0)?)
            .map_err(|problem| problem.one_line())?
            .into_iter()
            .next()
            .into())
    }),
    (&["semver_compare"], 2, semver_compare),
    (&["at", "lookup"], 2, |it| {
        Ok(it
            .text(1)
            .map_or_else(
                |_| it.0[0].get(it.0.get(1)?.as_u64()? as usize),
                |key| it.0[0].get(key),
            )
            .cloned()
            .into())
    }),
    (&["label_match"], 2, |it| {
        it.map(1).and_then(|labels| {
            Ok(it
                .map(0)?
                .iter()
                .all(|(key, value)| labels.get(key) == Some(value))
                .into())
        })
    }),
    (&["items"], 3, items),
    (&["from_items"], 1, |it| {
        object(
            it.list(0)?
                .iter()
                .filter_map(Value::as_array)
                .map(Vec::as_slice),
        )
    }),
    (&["object_from_lists"], 2, object_from_lists),
    (&["env"], 1, |it| {
        Ok(crate::util::process::environment::inherited(it.text(0)?)
            .unwrap_or_default()
            .into())
    }),
    (&["x_metrics_decode"], 1, |it| {
        it.text(0)?
            .lines()
            .map(str::trim)
            .filter(|line| !line.is_empty() && !line.starts_with('#'))
            .map(sample)
            .collect()
    }),
];

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let mut runtime = Runtime::strict();
    for (names, most, body) in FUNCTIONS {
        names.iter().for_each(|name| {
            runtime.register_function(
                name,
                Box::new(Pure {
                    name,
                    most: *most,
                    body: *body,
                }),
            )
        });
    }
    ON_THE_CLUSTER
        .iter()
        .for_each(|name| runtime.register_function(name, Box::new(OnTheCluster(name))));
    runtime
});

struct Pure {
    name: &'static str,
    most: usize,
    body: Body,
}

impl Function for Pure {
    fn evaluate(&self, arguments: &[Value], context: &mut Context<'_>) -> SearchResult {
        let fits = (1..=self.most).contains(&arguments.len());
        let outcome = if fits {
            (self.body)(Arguments(arguments))
        } else {
            Err("it has the wrong number of arguments".into())
        };
        outcome.map_err(|cause| {
            JmespathError::from_ctx(
                context,
                ErrorReason::Parse(format!("{}(): {cause}", self.name)),
            )
        })
    }
}

struct OnTheCluster(&'static str);

impl Function for OnTheCluster {
    fn evaluate(&self, arguments: &[Value], context: &mut Context<'_>) -> SearchResult {
        let arguments = arguments
            .iter()
            .skip(1)
            .map(|argument| argument.as_str().unwrap_or_default().into())
            .collect();
        let key = Question {
            function: self.0.into(),
            arguments,
        }
        .key();
        let answer = context
            .get_variable(ANSWERS)
            .and_then(|mut answers| answers.get_mut(&key).map(Value::take));
        answer.ok_or_else(|| {
            JmespathError::from_ctx(context, ErrorReason::Parse(format!("{ANSWERS}{key}")))
        })
    }
}

#[derive(Clone, Copy)]
struct Arguments<'a>(&'a [Value]);

impl<'a> Arguments<'a> {
    fn typed<T>(
        self,
        index: usize,
        noun: &str,
        read: impl Fn(&'a Value) -> Option<T>,
    ) -> Outcome<T> {
        self.0
            .get(index)
            .and_then(read)
            .ok_or_else(|| format!("argument {} must be {noun}", index + 1))
    }

    fn any(self, index: usize) -> Outcome<&'a Value> {
        self.typed(index, "given", Some)
    }

    fn text(self, index: usize) -> Outcome<&'a str> {
        self.typed(index, "a string", Value::as_str)
    }

    fn number(self, index: usize) -> Outcome<f64> {
        self.typed(index, "a number", Value::as_f64)
    }

    fn list(self, index: usize) -> Outcome<&'a Vec<Value>> {
        self.typed(index, "a list", Value::as_array)
    }

    fn map(self, index: usize) -> Outcome<&'a Map<String, Value>> {
        self.typed(index, "a map", Value::as_object)
    }

    fn spelled(self, index: usize) -> Outcome<String> {
        self.text(index)
            .map(String::from)
            .or_else(|_| self.number(index).map(|number| number.to_string()))
    }

    fn regex(self, index: usize) -> Outcome<Regex> {
        Regex::new(self.text(index)?).map_err(said)
    }

    /// A count that is left out or negative is no limit.
    fn limit(self, index: usize) -> Outcome<usize> {
        let count = if index < self.0.len() {
            self.number(index)?
        } else {
            -1.0
        };
        Ok(if count < 0.0 {
            usize::MAX
        } else {
            count as usize
        })
    }

    /// The characters of a text, or white space if it is left out.
    fn characters(self, index: usize) -> Outcome<impl Fn(char) -> bool + 'a> {
        let set = if index < self.0.len() {
            self.text(index)?
        } else {
            ""
        };
        Ok(move |c: char| {
            if set.is_empty() {
                c.is_whitespace()
            } else {
                set.contains(c)
            }
        })
    }
}

fn said(error: impl ToString) -> String {
    error.to_string()
}

/// A whole number is written without a fraction.
fn number(value: f64) -> Outcome {
    match value {
        _ if !value.is_finite() => Err("the result is not a number".into()),
        _ if value.fract() == 0.0 && value.abs() < 1e15 => Ok((value as i64).into()),
        _ => Ok(value.into()),
    }
}

fn object<'a>(pairs: impl Iterator<Item = &'a [Value]>) -> Outcome {
    pairs
        .map(Arguments)
        .map(|pair| Ok((pair.text(0)?, pair.any(1)?.clone())))
        .collect()
}

fn object_from_lists(it: Arguments) -> Outcome {
    let values = it
        .list(1)?
        .iter()
        .cloned()
        .chain(std::iter::repeat(Value::Null));
    it.list(0)?
        .iter()
        .zip(values)
        .map(|(key, value)| Ok((key.as_str().ok_or("each key must be a string")?, value)))
        .collect()
}

/// Pairs, or Kyverno's maps if the names of their two fields are given.
fn items(it: Arguments) -> Outcome {
    let item = |(key, value): (&String, &Value)| match it.0.len() {
        1 => Ok(json!([key, value])),
        _ => Ok(json!({it.text(1)?: key, it.text(2)?: value})),
    };
    it.map(0)?.iter().map(item).collect()
}

fn slice(it: Arguments) -> Outcome {
    let [start, stop, step] =
        [1, 2, 3].map(|index| it.number(index).ok().map(|bound| bound as i32));
    let step = step
        .filter(|step| *step != 0)
        .ok_or("the step can't be 0")?;
    let part = |list: &Value| list.slice(start, stop, step).map(Vec::into_iter);
    Ok(match it.any(0)? {
        Value::String(text) => {
            let characters = part(&text.chars().map(String::from).collect())
                .into_iter()
                .flatten();
            characters
                .filter_map(|own| own.as_str().map(String::from))
                .collect::<String>()
                .into()
        }
        other => part(other)
            .map(|items| items.filter(|own| !own.is_null()).collect::<Value>())
            .into(),
    })
}

fn split(it: Arguments) -> Outcome {
    let (text, separator) = (it.text(0)?, it.text(1)?);
    Ok(match separator {
        "" => text.chars().map(String::from).collect(),
        _ => text
            .splitn(it.limit(2)?.saturating_add(1), separator)
            .collect(),
    })
}

fn wildcard(it: Arguments) -> Outcome {
    let pattern = regex::escape(it.text(0)?)
        .replace(r"\*", ".*")
        .replace(r"\?", ".");
    Ok(Regex::new(&format!("(?s)^{pattern}$"))
        .map_err(said)?
        .is_match(&it.spelled(1)?)
        .into())
}

/// The range is comparisons, of which those between two `||` must all hold.
fn semver_compare(it: Arguments) -> Outcome {
    let version = semver::Version::parse(it.text(0)?).map_err(said)?;
    let holds = |comparison: &str| {
        let bound = comparison.trim_start_matches(['<', '>', '=', '!']);
        let order = version.cmp_precedence(&semver::Version::parse(bound).map_err(said)?);
        match &comparison[..comparison.len() - bound.len()] {
            "" | "=" | "==" => Ok(order.is_eq()),
            "!" | "!=" => Ok(order.is_ne()),
            "<" => Ok(order.is_lt()),
            "<=" => Ok(order.is_le()),
            ">" => Ok(order.is_gt()),
            ">=" => Ok(order.is_ge()),
            other => Err(format!("`{other}` is not a comparison")),
        }
    };
    let joined = Regex::new(r"([<>=!])\s+")
        .map_err(said)?
        .replace_all(it.text(1)?, "$1")
        .into_owned();
    let each = joined.split("||").map(|all| {
        all.split_whitespace()
            .map(holds)
            .collect::<Outcome<Vec<bool>>>()
    });
    Ok(each
        .collect::<Outcome<Vec<_>>>()?
        .iter()
        .any(|all| !all.is_empty() && !all.contains(&false))
        .into())
}

/// One line of Prometheus' text format.
fn sample(line: &str) -> Outcome {
    static PARTS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
        [
            r"^([\w:]+)\s*(?:\{(.*)\})?\s*(\S+)(?:\s+(-?\d+))?$",
            r#"(\w+)\s*=\s*("(?:\\.|[^"\\])*")"#,
        ]
        .map(|text| Regex::new(text).expect("a test uses them"))
    });
    let parts = PARTS[0].captures(line).ok_or("a line is not a sample")?;
    let labels = PARTS[1].captures_iter(parts.get(2).map_or("", |labels| labels.as_str()));
    let mut metric: Value = labels
        .map(|label| {
            (
                label[1].to_owned(),
                serde_json::from_str::<Value>(&label[2]).unwrap_or_default(),
            )
        })
        .collect();
    metric["__name__"] = parts[1].into();
    let timestamp: i64 = parts
        .get(4)
        .and_then(|time| time.as_str().parse().ok())
        .unwrap_or(0);
    Ok(
        json!({"metric": metric, "value": parts[3].parse::<f64>().map_err(said)?, "timestamp": timestamp}),
    )
}
