//! JSON as it is read from callers and written to the wire.

use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::{Code, Result};

/// Values sit a few levels deep in events and checkpoints, which must stay within the 128 levels
/// that the parser reads back.
pub const MAX_DEPTH: usize = 100;

/// The three characters besides CR and LF that line-based readers split on, and their escapes.
const LINE_BREAKS: [(&str, &str); 3] = [("\u{85}", r"\u0085"), ("\u{2028}", r"\u2028"), ("\u{2029}", r"\u2029")];

/// The items of a list, or any other value alone.
pub(crate) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

/// Appends `value` to `out` as one line of JSON.
pub fn write(out: &mut Vec<u8>, value: &(impl Serialize + ?Sized)) {
    let start = out.len();
    serde_json::to_writer(&mut *out, value).expect("wire types have text keys and serialise to memory");
    let written = &out[start..];
    let mut suspects = memchr::memchr2_iter(0xc2, 0xe2, written);
    if suspects.any(|at| LINE_BREAKS.iter().any(|(raw, _)| written[at..].starts_with(raw.as_bytes()))) {
        let text = String::from_utf8(out.split_off(start)).expect("JSON is UTF-8");
        out.extend(LINE_BREAKS.iter().fold(text, |text, (raw, escaped)| text.replace(raw, escaped)).bytes());
    }
}

/// `value` as one line of JSON.
pub fn to_string(value: &(impl Serialize + ?Sized)) -> String {
    to_string_of_about(128, value)
}

/// The same, for a value that is likely to take `size` bytes.
pub fn to_string_of_about(size: usize, value: &(impl Serialize + ?Sized)) -> String {
    let mut out = Vec::with_capacity(size);
    write(&mut out, value);
    String::from_utf8(out).expect("JSON is UTF-8")
}

/// Parses a body or frame, with or without a byte order mark.
pub fn parse(bytes: &[u8]) -> Result<Value> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    serde_json::from_slice(bytes).map_err(|error| {
        Code::InvalidJson.error(format!("This is not valid JSON: {error}. Send one JSON object in UTF-8."))
    })
}

/// About how many values JSON text holds, without parsing it.
pub fn count_values(mut text: &[u8]) -> usize {
    let mut count = 1;
    while let Some((byte, rest)) = text.split_first() {
        text = rest;
        count += usize::from(matches!(byte, b',' | b'[' | b'{'));
        while *byte == b'"'
            && let Some(at) = memchr::memchr2(b'"', b'\\', text)
        {
            let escapes = text[at] == b'\\';
            text = text.get(at + 1 + usize::from(escapes)..).unwrap_or_default();
            if !escapes {
                break;
            }
        }
    }
    count
}

/// Reads a JSON object as a `T`; the error names the field at fault.
pub fn read<T: DeserializeOwned>(value: Value) -> Result<T> {
    if !value.is_object() {
        return Err(Code::InvalidRequest.error(format!("Send a JSON object, not {}.", describe(&value))));
    }
    serde_path_to_error::deserialize(value).map_err(|error| {
        Code::InvalidRequest.error(match error.path().iter().next() {
            Some(_) => format!("Bad field `{}`: {}.", error.path(), error.inner()),
            None => format!("Bad request: {}.", error.inner()),
        })
    })
}

/// The type of `value` in words, for messages that must not quote it.
pub fn describe(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "text",
        Value::Array(_) => "a list",
        Value::Object(_) => "an object",
    }
}

/// About how many bytes `value` takes as JSON.
pub fn size(value: &Value) -> usize {
    match value {
        Value::String(text) => text.len() + 3,
        Value::Array(items) => items.iter().map(size).sum::<usize>() + 2,
        Value::Object(fields) => fields.iter().map(|(key, field)| key.len() + 3 + size(field)).sum::<usize>() + 2,
        _ => 6,
    }
}

/// Refuses a value nested more deeply than [`MAX_DEPTH`], with the reason.
pub fn check_depth(value: &Value) -> Result<(), String> {
    fn fits(value: &Value, levels: usize) -> bool {
        match value {
            Value::Array(items) => levels > 0 && items.iter().all(|item| fits(item, levels - 1)),
            Value::Object(fields) => levels > 0 && fields.values().all(|field| fits(field, levels - 1)),
            _ => true,
        }
    }
    if fits(value, MAX_DEPTH) { Ok(()) } else { Err(format!("it is nested more than {MAX_DEPTH} levels deep")) }
}
