package asmtext

// narrowForms follows section A6.2 of the Armv7-A manual.
var narrowForms = parseTable(`
	0000 0000 00mm mddd = movs <r d>, <r m>
	0000 0iii iimm mddd = lsl<sc> <r d>, <r m>, #<u i>
	0001 10om mmnn nddd = <o:add|sub><sc> <r d>, <r n>, <r m>
	0001 11oi iinn nddd = <o:add|sub><sc> <r d>, <r n>, #<u i>
	000o oiii iimm mddd = <o:?|lsr|asr><sc> <r d>, <r m>, #<by i>
	0010 1ddd iiii iiii = cmp<c> <r d>, #<u i>
	001o oddd iiii iiii = <o:mov|?|add|sub><sc> <r d>, #<u i>
	0100 0010 oomm mddd = <o:tst|?|cmp|cmn><c> <r d>, <r m>
	0100 00oo oomm mddd = <o:and|eor|lsl|lsr|asr|adc|sbc|ror|?|neg|?|?|orr|mul|bic|mvn><sc> <r d>, <r m>
	0100 0110 1100 0000 = nop<c>
	0100 0111 ommm m000 = <o:bx|blx><c> <r m>
	0100 01oo dmmm mddd = <o:add|cmp|mov><c> <r d>, <r m>
	0100 1ttt iiii iiii = ldr<c> <r t>, [pc, #<u i*4>]
	0101 ooom mmnn nttt = <o:str|strh|strb|ldrsb|ldr|ldrh|ldrb|ldrsh><c> <r t>, [<r n>, <r m>]
	0110 oiii iinn nttt = <o:str|ldr><c> <r t>, [<r n>, #<u i*4>]
	0111 oiii iinn nttt = <o:strb|ldrb><c> <r t>, [<r n>, #<u i>]
	1000 oiii iinn nttt = <o:strh|ldrh><c> <r t>, [<r n>, #<u i*2>]
	1001 ottt iiii iiii = <o:str|ldr><c> <r t>, [sp, #<u i*4>]
	1010 oddd iiii iiii = add<c> <r d>, <o:pc|sp>, #<u i*4>
	1011 0000 oiii iiii = <o:add|sub><c> sp, #<u i*4>
	1011 o0.1 .... .nnn = <o:cbz|cbnz> <r n>, <target>
	1011 0010 oomm mddd = <o:sxth|sxtb|uxth|uxtb><c> <r d>, <r m>
	1011 010L llll llll = push<c> <list l>
	1011 110P llll llll = pop<c> <list l>
	1011 1010 oomm mddd = <o:rev|rev16|?|revsh><c> <r d>, <r m>
	1011 1110 iiii iiii = bkpt <hex i>
	1011 1111 oooo 0000 = <o:nop|yield|wfe|wfi|sev><c>
	1011 1111 cccc mmmm = it<it m> <cond c>
	1100 0nnn llll llll = stmia<c> <r n>!, <list l>
	1100 1nnn llll llll = ldmia<c> <r n><back n>, <list l>
	1101 1110 iiii iiii = udf<c> #<u i>
	1101 1111 iiii iiii = svc<c> <u i>
	1101 cccc .... .... = b<cond c>.n <target>
	1110 0... .... .... = b<c>.n <target>
`)

const (
	dataOperations = "<o:and|bic|orr|orn|eor|?|?|?|add|?|adc|sbc|?|sub|rsb>"
	comparisons    = "<o:tst|?|?|?|teq|?|?|?|cmn|?|?|?|?|cmp>"
	transfers      = "<soz:strb|strh|str|?|ldrb|ldrh|ldr|?|?|?|?|?|ldrsb|ldrsh>"
	barriers       = "?|oshld|oshst|osh|?|nshld|nshst|nsh|?|ishld|ishst|ish|?|ld|st|sy"
)

// wideForms follows section A6.3.
var wideForms = parseTable(`
	1110 1001 0010 1101 llll llll llll llll = push<c>.w <list l>
	1110 1000 1011 1101 llll llll llll llll = pop<c>.w <list l>
	1110 1000 10wo nnnn llll llll llll llll = <o:stmia|ldmia><c>.w <r n><w:|!>, <list l>
	1110 1001 00wo nnnn llll llll llll llll = <o:stmdb|ldmdb><c> <r n><w:|!>, <list l>
	1110 1000 0100 nnnn tttt dddd iiii iiii = strex<c> <r d>, <r t>, <offset i*4>
	1110 1000 0101 nnnn tttt 1111 iiii iiii = ldrex<c> <r t>, <offset i*4>
	1110 1000 1101 nnnn 1111 0000 000h mmmm = tb<h:b|h><c> [<r n>, <r m><h:|, lsl #1>]
	1110 1000 1100 nnnn tttt uuuu a111 dddd = <a:strexd|stlexd><c> <r d>, <r t>, <r u>, [<r n>]
	1110 1000 1101 nnnn tttt uuuu a111 1111 = <a:ldrexd|ldaexd><c> <r t>, <r u>, [<r n>]
	1110 1000 110o nnnn tttt 1111 10zz 1111 = <o:stl|lda><z:b|h|><c> <r t>, [<r n>]
	1110 1000 1100 nnnn tttt 1111 a1zz dddd = <a:strex|stlex><z:b|h|><c> <r d>, <r t>, [<r n>]
	1110 1000 1101 nnnn tttt 1111 a1zz 1111 = <a:ldrex|ldaex><z:b|h|><c> <r t>, [<r n>]
	1110 100P U1Wo nnnn tttt uuuu iiii iiii = <PW:?|||><o:strd|ldrd><c> <r t>, <r u>, <offset i*4>

	1110 101o ooo1 nnnn 0iii 1111 iiyy mmmm = ` + comparisons + `<c>.w <r n>, <r m><shift i>
	1110 1010 01os 1111 0iii dddd iiyy mmmm = <o:mov|mvn><s:|s><c>.w <r d>, <r m><shift i>
	1110 1010 1100 nnnn 0iii dddd iiyy mmmm = pkh<y:bt|?|tb><c> <r d>, <r n>, <r m><shift i>
	1110 101o ooos nnnn 0iii dddd iiyy mmmm = ` + dataOperations + `<s:|s><c>.w <r d>, <r n>, <r m><shift i>
	1111 0i0o ooo1 nnnn 0iii 1111 iiii iiii = ` + comparisons + `<c>.w <r n>, #<imm i>
	1111 0i00 01os 1111 0iii dddd iiii iiii = <o:mov|mvn><s:|s><c>.w <r d>, #<imm i>
	1111 0i0o ooos nnnn 0iii dddd iiii iiii = ` + dataOperations + `<s:|s><c>.w <r d>, <r n>, #<imm i>
	1111 0i10 o0o0 nnnn 0iii dddd iiii iiii = <o:addw|?|?|subw><c> <r d>, <r n>, #<u i>
	1111 0i10 o100 jjjj 0iii dddd iiii iiii = <o:movw|movt><c> <r d>, #<u ji>
	1111 0011 u100 nnnn 0iii dddd ii0w wwww = <u:s|u>bfx<c> <r d>, <r n>, #<u i>, #<u w+1>
	1111 0011 0110 1111 0iii dddd ii0w wwww = bfc<c> <r d>, #<u i>, #<width w>
	1111 0011 0110 nnnn 0iii dddd ii0w wwww = bfi<c> <r d>, <r n>, #<u i>, #<width w>
	1111 0011 0010 nnnn 0000 dddd 0000 wwww = ssat16<c> <r d>, #<u w+1>, <r n>
	1111 0011 1010 nnnn 0000 dddd 0000 wwww = usat16<c> <r d>, #<u w>, <r n>
	1111 0011 00yy nnnn 0iii dddd ii0w wwww = ssat<c> <r d>, #<u w+1>, <r n><shift i>
	1111 0011 10yy nnnn 0iii dddd ii0w wwww = usat<c> <r d>, #<u w>, <r n><shift i>

	1111 0011 1010 1111 1000 0000 0000 0ooo = <o:nop|yield|wfe|wfi|sev><c>.w
	1111 0011 1011 1111 1000 1111 0010 1111 = clrex<c>
	1111 0011 1011 1111 1000 1111 01oo iiii = <o:dsb|dmb|isb><c> <i:` + barriers + `>
	1111 0011 1110 1111 1000 dddd 0000 0000 = mrs<c> <r d>, CPSR
	1111 0111 1111 iiii 1010 iiii iiii iiii = udf.w #<u i>
	1111 0.cc cc.. .... 10.0 .... .... .... = b<c:eq|ne|cs|cc|mi|pl|vs|vc|hi|ls|ge|lt|gt|le>.w <target>
	1111 0... .... .... 10.1 .... .... .... = b<c>.w <target>
	1111 0... .... .... 11.o .... .... .... = <o:blx|bl><c> <target>

	1111 100s U0w1 1111 1111 iiii iiii iiii = <sw:pld|?|pli><c> [pc, #<U:-|><u i>]
	1111 100s 10w1 nnnn 1111 iiii iiii iiii = <sw:pld|pldw|pli><c> <offset i>
	1111 100s 00w1 nnnn 1111 11U0 iiii iiii = <sw:pld|pldw|pli><c> <offset i>
	1111 100s 00w1 nnnn 1111 0000 00ii mmmm = <sw:pld|pldw|pli><c> [<r n>, <r m><shift i>]
	1111 100s Uzzo 1111 tttt iiii iiii iiii = ` + transfers + `<c>.w <r t>, [pc, #<U:-|><u i>]
	1111 100s 1zzo nnnn tttt iiii iiii iiii = ` + transfers + `<c>.w <r t>, <offset i>
	1111 100s 0zzo nnnn tttt 1PUW iiii iiii = <PUW:?||?||||?|>` + transfers + `<c>.w <r t>, <offset i>
	1111 100s 0zzo nnnn tttt 0000 00ii mmmm = ` + transfers + `<c>.w <r t>, [<r n>, <r m><shift i>]

	1111 1010 0oos nnnn 1111 dddd 0000 mmmm = <o:lsl|lsr|asr|ror><s:|s><c>.w <r d>, <r n>, <r m>
	1111 1010 0zzu 1111 1111 dddd 10ii mmmm = <u:s|u>xt<z:h|b16|b><c>.w <r d>, <r m><i:|, ror #8|, ror #16|, ror #24>
	1111 1010 0zzu nnnn 1111 dddd 10ii mmmm = <u:s|u>xta<z:h|b16|b><c> <r d>, <r n>, <r m><i:|, ror #8|, ror #16|, ror #24>
	1111 1010 1ooo nnnn 1111 dddd 0kkk mmmm = <k:s|q|sh|?|u|uq|uh><o:add8|add16|asx|?|sub8|sub16|sax><c> <r d>, <r n>, <r m>
	1111 1010 1000 nnnn 1111 dddd 10oo mmmm = <o:qadd|qdadd|qsub|qdsub><c> <r d>, <r m>, <r n>
	1111 1010 1001 .... 1111 dddd 10oo mmmm = <o:rev|rev16|rbit|revsh><c>.w <r d>, <r m>
	1111 1010 1010 nnnn 1111 dddd 1000 mmmm = sel<c> <r d>, <r n>, <r m>
	1111 1010 1011 .... 1111 dddd 1000 mmmm = clz<c> <r d>, <r m>
	1111 1010 110k nnnn 1111 dddd 10zz mmmm = crc32<k:|c><z:b|h|w> <r d>, <r n>, <r m>

	1111 1011 0000 nnnn 1111 dddd 0000 mmmm = mul<c>.w <r d>, <r n>, <r m>
	1111 1011 0001 nnnn 1111 dddd 00xx mmmm = smul<x:bb|bt|tb|tt><c> <r d>, <r n>, <r m>
	1111 1011 0001 nnnn aaaa dddd 00xx mmmm = smla<x:bb|bt|tb|tt><c> <r d>, <r n>, <r m>, <r a>
	1111 1011 0ooo nnnn 1111 dddd 000o mmmm = <o:?|?|?|?|smuad|smuadx|smulwb|smulwt|smusd|smusdx|smmul|smmulr|?|?|usad8><c> <r d>, <r n>, <r m>
	1111 1011 0ooo nnnn aaaa dddd 000o mmmm = <o:mla|mls|?|?|smlad|smladx|smlawb|smlawt|smlsd|smlsdx|smmla|smmlar|smmls|smmlsr|usada8><c> <r d>, <r n>, <r m>, <r a>
	1111 1011 10u1 nnnn 1111 dddd 1111 mmmm = <u:s|u>div<c> <r d>, <r n>, <r m>
	1111 1011 1oo0 nnnn llll hhhh 0000 mmmm = <o:smull|umull|smlal|umlal><c> <r l>, <r h>, <r n>, <r m>
	1111 1011 1110 nnnn llll hhhh 0110 mmmm = umaal<c> <r l>, <r h>, <r n>, <r m>
	1111 1011 1100 nnnn llll hhhh 1xxx mmmm = smlal<x:bb|bt|tb|tt|d|dx><c> <r l>, <r h>, <r n>, <r m>
	1111 1011 1101 nnnn llll hhhh 110x mmmm = smlsld<x:|x><c> <r l>, <r h>, <r n>, <r m>
`)
