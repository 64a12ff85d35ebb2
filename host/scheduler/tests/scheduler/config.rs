//! What a configuration may say.

use creel_model::config::Config;

use crate::scenario::assert_says;

#[test]
fn a_mistake_is_refused_with_its_line_and_cause() {
    for (text, says) in [
        ("[queues.a]\nguarantie = '5%'", "did you mean `guarantee`"),
        ("[queues.a]\nlimit = { cores = 1 }", "unknown key `cores`"),
        ("\n[timeing]", "did you mean `timing`"),
        ("[scheduler]\npolicy = 'Fare'", "did you mean `fair`"),
        ("[timing]\nnode-expiry = '0s'", "more than zero"),
        ("[timing]\nnode-expiry = '30'", "a unit"),
        ("[limits]\nmaster-attempts = 0", "more than zero"),
        ("[storage]\nurl = 'ftp://x'", "s3://"),
        ("[queues.a]\nlimit = '150%'", "percentage"),
        ("[queues.a]\nlimit = 50", "percentage"),
        ("[queues.a]\nlimit = { cpu = 0 }", "more than zero"),
        ("[queues.a]\nweight = nan", "weight"),
        ("[queues.a]\nguarantee = '60%'\nlimit = '50%'", "`limit` is 50%"),
        ("[queues.a]\nguarantee = { cpu = 2 }\nlimit = { cpu = 1 }", "more than its limit"),
        ("queues.a.guarantee = '60%'\nqueues.b.guarantee = '60%'", "120%"),
        ("queues.a.guarantee.cpu = 1\nqueues.'a/b'.guarantee.cpu = 2", "than their parent"),
        ("[queues.a]\ndefault-fuel = '2G'\nmax-fuel = '1G'", "`max-fuel` is 1G"),
        ("[queues.a]\nallow-net = ['db']", "HOST:PORT"),
        ("\n[queues.'a b']", "not a valid queue name"),
        ("[[placement]]\nqueue = 'etk'\n[queues.etl]", "did you mean `etl`"),
        ("[[placement]]\nqueue = '{usr}'", "{user}"),
        ("[queues.a]\nweight = = 1", ""),
    ] {
        assert_says(Config::parse(text).unwrap_err(), &["line 2 ", says]);
    }
}

#[test]
fn a_file_saved_with_a_byte_order_mark_and_crlf_reads_the_same() {
    let saved = |text: &str| Config::parse(&format!("\u{feff}{}", text.replace('\n', "\r\n")));
    for text in ["[queues.'zoë']\n\nweight = 2\n", "[queues.'zoë']\n\nwieght = 2\n"] {
        assert_eq!(saved(text), Config::parse(text));
    }
}
