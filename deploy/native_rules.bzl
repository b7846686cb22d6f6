"""Stands in for rules_cc and rules_java, which Bazel would download only to reach its own rules."""

def _write(context):
    language = context.attr.language
    lines = ["%s = native.%s" % (rule, rule) for rule in context.attr.rules]
    context.file(language + "/BUILD")
    context.file(language + "/defs.bzl", "\n".join(lines))

native_rules = repository_rule(
    _write,
    attrs = {"language": attr.string(), "rules": attr.string_list()},
)
