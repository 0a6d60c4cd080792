//! Lines up columns of painted text.

/// Joins each row's cells, padded to their column's width. A row's last cell widens no column.
pub fn align(rows: &[Vec<String>]) -> Vec<String> {
    let mut widths = Vec::new();
    for row in rows {
        let padded = row.split_last().map(|(_, rest)| rest).unwrap_or_default();
        widths.resize(widths.len().max(padded.len()), 0);
        for (widest, cell) in widths.iter_mut().zip(padded) {
            *widest = width(cell).max(*widest);
        }
    }
    let line = |row: &Vec<String>| {
        let mut line = String::new();
        for (index, cell) in row.iter().enumerate() {
            let padding = widths.get(index).unwrap_or(&0).saturating_sub(width(cell));
            line.push_str(cell);
            line.push_str(&" ".repeat(padding + 2));
        }
        line.trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

fn width(cell: &str) -> usize {
    let parts = anstream::adapter::strip_str(cell);
    parts.map(|part| part.chars().count()).sum()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::output::{BAD, paint};

    #[test]
    fn colours_and_last_cells_take_no_room() {
        let red = paint(BAD, "é");
        let rows = [
            vec![red.clone(), "x".into()],
            vec!["abc".into(), "y".into()],
            vec!["a long line".into()],
        ];
        assert_eq!(
            align(&rows),
            [&format!("{red}    x"), "abc  y", "a long line"]
        );
    }
}
