//! What Squall knows about the commands of Redis.

use crate::protocol::database::Dialect;
use crate::protocol::database::statement::{Role, Statement};

// Each of these lists is words with spaces between them.
/// The commands that Redis also runs while it loads its data.
const CONTROLS: &str = "AUTH HELLO SELECT CLIENT COMMAND CONFIG INFO ECHO TIME ROLE QUIT RESET READONLY READWRITE ACL \
    MULTI WATCH UNWATCH SUBSCRIBE UNSUBSCRIBE PSUBSCRIBE PUNSUBSCRIBE SSUBSCRIBE SUNSUBSCRIBE PUBSUB";
/// The writes that Redis refuses when it is out of memory.
const WRITES: &str = "SET SETEX SETNX PSETEX MSET MSETNX GETSET SETRANGE SETBIT BITOP BITFIELD COPY RESTORE SORT HSET HSETNX \
    HSETEX HMSET LSET LINSERT LMOVE BLMOVE RPOPLPUSH BRPOPLPUSH SADD SDIFFSTORE SINTERSTORE SUNIONSTORE ZADD ZDIFFSTORE \
    ZINTERSTORE ZUNIONSTORE ZRANGESTORE GEOADD GEORADIUS GEORADIUSBYMEMBER GEOSEARCHSTORE PFADD PFMERGE XGROUP XSETID";
/// More such writes, which do their work twice if they are repeated.
const DOUBLING: &str =
    "INCR INCRBY INCRBYFLOAT DECR DECRBY APPEND HINCRBY HINCRBYFLOAT ZINCRBY LPUSH LPUSHX RPUSH RPUSHX XADD";
/// The other writes.
const REMOVALS: &str = "DEL UNLINK GETDEL GETEX EXPIRE EXPIREAT PEXPIRE PEXPIREAT PERSIST RENAME RENAMENX MOVE MIGRATE FLUSHDB \
    FLUSHALL SWAPDB HDEL HEXPIRE HPEXPIRE HPERSIST HGETDEL HGETEX LPOP RPOP LMPOP BLPOP BRPOP BLMPOP LREM LTRIM SPOP SREM SMOVE \
    ZREM ZPOPMIN ZPOPMAX ZMPOP BZPOPMIN BZPOPMAX BZMPOP ZREMRANGEBYLEX ZREMRANGEBYRANK ZREMRANGEBYSCORE XACK XCLAIM \
    XAUTOCLAIM XDEL XTRIM XREADGROUP";
/// The commands that run a script which may write. Each has a twin that ends in `_RO`.
const SCRIPTS: &str = "EVAL EVALSHA FCALL";
const LONGEST_NAME: usize = 32;

fn is_one_of(list: &str, name: &str) -> bool {
    list.split_whitespace().any(|known| known == name)
}

pub(super) fn is_script(statement: &Statement) -> bool {
    is_one_of(SCRIPTS, &statement.verb)
}

/// A command's shape is its name alone, since even a key may hold a secret.
pub(super) fn describe(words: &[&[u8]]) -> Statement {
    let text = String::from_utf8_lossy(&words.join(&b' ')).into_owned();
    let is_name = |word: &&&[u8]| {
        word.len() <= LONGEST_NAME
            && word.iter().all(|byte| byte.is_ascii_alphabetic() || b"._".contains(byte))
    };
    let verb = words
        .first()
        .filter(is_name)
        .map_or("?".into(), |name| String::from_utf8_lossy(name).to_ascii_uppercase());
    // A module's commands are mostly named after the built-in ones, as `JSON.SET` is.
    let name = verb.rsplit('.').next().unwrap_or_default();
    let doubles = is_one_of(DOUBLING, name);
    let takes_memory = doubles || is_one_of(WRITES, name) || is_one_of(SCRIPTS, name);
    let role = match name {
        "EXEC" => Role::Commit,
        "DISCARD" => Role::Rollback,
        _ if takes_memory || is_one_of(REMOVALS, name) => Role::Write,
        _ if is_one_of(CONTROLS, name) => Role::Control,
        _ => Role::Read,
    };
    let (masked, command) = (verb.clone(), verb.clone());
    Statement {
        dialect: Dialect::Redis,
        text,
        masked,
        verb,
        command,
        role,
        doubles,
        takes_memory,
        can_fail: true,
    }
}
