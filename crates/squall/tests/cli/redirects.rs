//! A redirect is not the page, for probes and for the load.

use crate::support::{Reply, Sandbox, Server, scenario, transcript};

fn site() -> Server {
    Server::new(|request| match request.path.as_str() {
        "/cart" => Reply::Redirect("/sorry?session=s3cr3t".into()),
        "/shop" => Reply::Redirect("/shop/".into()),
        "/broken" => Reply::Redirect("/broken/".into()),
        "/broken/" => Reply::Status(500, String::new()),
        _ => Reply::ok(),
    })
}

#[test]
fn a_redirect_fails_unless_it_keeps_the_path_is_followed_or_is_expected() {
    let transcript = transcript!();
    let server = site();
    for sampler in ["probes: [{interval: 50ms, REQUEST}]", "load: {rate: 20, requests: [{REQUEST}]}"] {
        let run = |request: &str| {
            let sampler = sampler.replace("REQUEST", &format!("url: http://{}{request}", server.address));
            let fault =
                "faults: [{name: f, kind: exec, duration: 500ms, params: {inject: 'true', undo: 'true'}}]";
            Sandbox::new().run(&scenario(&format!("{fault}\n{sampler}\nhypotheses: [error_rate <= 0]")), &[])
        };
        run("/cart")
            .exits(1)
            .record(&transcript)
            .says(&format!("redirected to http://{}/sorry, which is another page", server.address))
            .never_says("s3cr3t");
        run("/cart, followRedirects: true").exits(0);
        run("/cart, expect: {status: 3xx}").exits(0);
        run("/shop").exits(0);
        run("/broken").exits(1).record(&transcript);
    }
}
