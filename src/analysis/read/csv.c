#include "analysis/read/csv.h"

static bool skip_line_end(th_slice *text) {
    bool carriage_return = th_slice_skip(text, TH_SLICE("\r"));
    return th_slice_skip(text, TH_SLICE("\n")) || carriage_return;
}

static bool ends_field(const th_csv *csv, char c) {
    return c == csv->delimiter || c == '\n' || c == '\r' || (c == '\t' && csv->delimiter == ' ');
}

static void skip_padding(th_csv *csv) {
    while (th_slice_skip(&csv->rest, TH_SLICE(" ")) ||
           (csv->delimiter != '\t' && th_slice_skip(&csv->rest, TH_SLICE("\t"))))
        continue;
}

static void skip_quoted(th_csv *csv) {
    while (csv->rest.size)
        if (skip_line_end(&csv->rest))
            csv->lines_read++;
        else if (!th_slice_skip(&csv->rest, TH_SLICE("\"")))
            csv->rest = th_slice_after(csv->rest, 1);
        else if (!th_slice_skip(&csv->rest, TH_SLICE("\"")))
            return;
    csv->has_open_quote = true;
}

static th_slice take_field(th_csv *csv) {
    skip_padding(csv);
    const char *start = csv->rest.data;
    bool quoted = th_slice_skip(&csv->rest, TH_SLICE("\""));
    if (quoted)
        skip_quoted(csv);
    while (csv->rest.size && !ends_field(csv, csv->rest.data[0]))
        csv->rest = th_slice_after(csv->rest, 1);
    th_slice field = th_slice_trim((th_slice){start, (size_t)(csv->rest.data - start)});
    if (quoted && field.size >= 2 && field.data[field.size - 1] == '"')
        field = th_slice_trim((th_slice){field.data + 1, field.size - 2});
    return field;
}

bool th_csv_next_row(th_csv *csv) {
    if (!csv->rest.size)
        return false;
    csv->line = ++csv->lines_read;
    csv->fields.count = 0;
    for (;;) {
        th_slice field = take_field(csv);
        TH_APPEND(csv->fields, field);
        csv->has_line_end = skip_line_end(&csv->rest);
        if (csv->has_line_end || !csv->rest.size)
            break;
        csv->rest = th_slice_after(csv->rest, 1);
    }
    while (csv->fields.count && !csv->fields.items[csv->fields.count - 1].size)
        csv->fields.count--;
    return true;
}

th_slice th_csv_field(const th_csv *csv, size_t column) {
    return column < csv->fields.count ? csv->fields.items[column] : TH_SLICE("");
}

static th_slice take_digits(th_slice *text) {
    th_slice digits = {text->data, 0};
    while (digits.size < text->size && digits.data[digits.size] >= '0' &&
           digits.data[digits.size] <= '9')
        digits.size++;
    *text = th_slice_after(*text, digits.size);
    return digits;
}

static bool append_digits(th_slice digits, int64_t *number) {
    for (size_t i = 0; i < digits.size; i++)
        if (__builtin_mul_overflow(*number, 10, number) ||
            __builtin_add_overflow(*number, digits.data[i] - '0', number))
            return false;
    return true;
}

/* The mark that `text` starts with, if it can stand between thousands. The replacement character
 * can, since a no-break space in another encoding decodes to it. */
static th_slice group_mark(th_slice text) {
    static const char *const marks[] = {
        ",",
        ".",
        " ",
        "'",
        "_",
        TH_REPLACEMENT,
        "\xc2\xa0",
        "\xe2\x80\xaf",
        "\xe2\x80\x89",
        "\xe2\x80\x99",
    };
    for (size_t i = 0; text.size && i < TH_COUNT(marks); i++) {
        th_slice mark = {marks[i], strlen(marks[i])};
        if (th_slice_starts(text, mark))
            return mark;
    }
    return TH_SLICE("");
}

static bool is_decimal_mark(th_slice mark) {
    return th_slice_is(mark, ".") || th_slice_is(mark, ",");
}

static bool is_all_zeros(th_slice text) {
    while (th_slice_skip(&text, TH_SLICE("0")))
        continue;
    return !text.size;
}

static bool is_zero_fraction(th_slice text) {
    return text.size >= 2 && is_decimal_mark((th_slice){text.data, 1}) &&
           is_all_zeros(th_slice_after(text, 1));
}

static const char NOT_WHOLE[] = "is not a whole number";
static const char TOO_LARGE[] = "is too large";
static const char AMBIGUOUS[] =
    "is ambiguous: its mark may be a decimal point or stand between thousands; write plain digits";
static const char ROUNDED[] =
    "is in scientific notation that drops digits; save the column as whole numbers";

/* Splits what follows the first digits of "5.25E+08". False if the text has another form. */
static bool split_scientific(th_slice text, th_slice *fraction, int64_t *exponent) {
    if (text.size && is_decimal_mark((th_slice){text.data, 1}))
        text = th_slice_after(text, 1);
    *fraction = take_digits(&text);
    if (!th_slice_skip(&text, TH_SLICE("E")) && !th_slice_skip(&text, TH_SLICE("e")))
        return false;
    th_slice_skip(&text, TH_SLICE("+"));
    th_slice digits = take_digits(&text);
    return digits.size && !text.size && append_digits(digits, exponent);
}

/* Spreadsheets round what they show with an exponent, so the digits must reach the units. */
static const char *finish_scientific(th_slice fraction, size_t exponent, int64_t *number) {
    if (exponent > fraction.size)
        return ROUNDED;
    if (!is_all_zeros(th_slice_after(fraction, exponent)))
        return NOT_WHOLE;
    return append_digits((th_slice){fraction.data, exponent}, number) ? NULL : TOO_LARGE;
}

/* Reads groups of three digits, then perhaps a fraction of zeros. */
static const char *finish_grouped(th_slice text, th_slice mark, char delimiter, int64_t *number) {
    size_t groups = 0;
    for (th_slice rest = text; mark.size && th_slice_skip(&rest, mark); text = rest, groups++) {
        th_slice group = take_digits(&rest);
        if (group.size != 3)
            break;
        if (!append_digits(group, number))
            return TOO_LARGE;
    }
    /* Where the comma is the decimal mark, spreadsheets choose another delimiter. */
    if (groups == 1 && !text.size && is_decimal_mark(mark) && mark.data[0] != delimiter)
        return AMBIGUOUS;
    if (text.size && (!is_zero_fraction(text) || (groups && th_slice_starts(text, mark))))
        return NOT_WHOLE;
    return NULL;
}

const char *th_csv_integer(const th_csv *csv, th_slice field, int64_t *number) {
    bool negative = th_slice_skip(&field, TH_SLICE("-"));
    if (!negative)
        th_slice_skip(&field, TH_SLICE("+"));
    th_slice lead = take_digits(&field);
    *number = 0;
    if (!lead.size)
        return NOT_WHOLE;
    if (!append_digits(lead, number))
        return TOO_LARGE;

    th_slice mark = lead.size <= 3 && lead.data[0] != '0' ? group_mark(field) : TH_SLICE("");
    th_slice fraction;
    int64_t exponent = 0;
    const char *fault = split_scientific(field, &fraction, &exponent)
                            ? finish_scientific(fraction, (size_t)exponent, number)
                            : finish_grouped(field, mark, csv->delimiter, number);
    if (negative)
        *number = -*number;
    return fault;
}

/* In "4.304" only the rest of the file can tell a decimal mark from one between thousands. */
static const char *find_decimal_mark(th_csv *csv, th_slice field, char *mark) {
    th_slice rest = field, lead = take_digits(&rest);
    const char *last = NULL;
    for (size_t i = 0; i < rest.size; i++)
        last = is_decimal_mark((th_slice){rest.data + i, 1}) ? rest.data + i : last;
    *mark = '\0';
    if (!last || memchr(rest.data, *last, (size_t)(last - rest.data)))
        return NULL;
    th_slice tail = th_slice_after(field, (size_t)(last + 1 - field.data));
    if (last != rest.data || lead.size > 3 || is_all_zeros(lead) || take_digits(&tail).size != 3 ||
        tail.size)
        csv->decimal_mark = *last;
    *mark = (char)(csv->decimal_mark ? csv->decimal_mark : csv->delimiter == ',' ? '.' : '\0');
    return *mark ? NULL : AMBIGUOUS;
}

const char *th_csv_decimal(th_csv *csv, th_slice field, long double *number) {
    static const char not_a_number[] = "is not a number";
    bool negative = th_slice_skip(&field, TH_SLICE("-"));
    char decimal_mark, plain[64], *end;
    const char *fault = find_decimal_mark(csv, field, &decimal_mark);
    if (fault || field.size >= sizeof plain)
        return fault ? fault : not_a_number;
    size_t length = 0;
    for (bool is_whole = true; field.size;) {
        char c = field.data[0];
        is_whole &= c != decimal_mark;
        if (is_whole && length && group_mark(field).size) {
            th_slice group = field = th_slice_after(field, group_mark(field).size);
            if (take_digits(&group).size != 3)
                return not_a_number;
        } else {
            plain[length++] = (char)(c == decimal_mark ? '.' : c);
            field = th_slice_after(field, 1);
        }
    }
    plain[length] = '\0';
    *number = strtold(plain, &end) * (negative ? -1 : 1);
    if (!length || strspn(plain, "0123456789.eE+-") < length || *end)
        return not_a_number;
    th_slice rest = th_slice_of(plain), fraction;
    int64_t exponent = 0;
    take_digits(&rest);
    return split_scientific(rest, &fraction, &exponent) && (size_t)exponent > fraction.size
               ? ROUNDED
               : NULL;
}
