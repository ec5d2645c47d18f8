# Renders the manual of each Perl module that is named, as plain text.
use strict;
use warnings;
use Pod::Text;

for my $module (@ARGV) {
    my $renderer = Pod::Text->new;
    $renderer->output_string(\my $text);
    $renderer->parse_file($module);
}
