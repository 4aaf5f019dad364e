"""Function words, by language.

The lists are short on purpose: a word that can carry a subject stays searchable.
"""

STOP_WORDS = {
    "english": """
        a an the this that these those some any each every either neither both all such
        other another no not nor i me my myself we our ours ourselves you your yours
        yourself he him his himself she her hers herself it its itself they them their
        theirs themselves who whom whose which what when where why how whether am is are
        was were be been being have has had having do does did doing done can cannot
        could may might must shall should will would aren couldn didn doesn don hadn
        hasn haven isn shouldn wasn weren wouldn of in on at to for from by with without
        within about above below after before between among through during into onto
        upon over under up down out off against toward towards via per and or but if
        then than so as because since while although though unless until however thus
        therefore hence also too very just only even ever again here there now more most
        much many same
    """,
    "german": """
        der die das den dem des ein eine einer einen einem eines kein keine nicht ich du
        er sie es wir ihr mich mir dich dir sich uns euch ihn ihm ihnen mein meine dein
        sein seine seiner ihre ihrer dieser diese dieses diesem bin bist ist sind war
        waren habe hat haben hatte hatten wird werden wurde wurden kann können muss soll
        in im an am auf aus bei beim mit nach von vom vor zu zum zur für durch gegen
        ohne um über unter bis und oder aber denn dass wenn weil als wie ob so auch nur
        noch schon sehr da dort hier was wer wo man
    """,
    "french": """
        le la les l un une des du de d au aux ce cet cette ces je j tu il elle on nous
        vous ils elles me te se y en lui leur leurs mon ma mes ta sa ses notre nos votre
        vos qui que qu quoi dont où ne pas plus suis es est sommes êtes sont était
        étaient être ai a avons avez ont avait avoir à dans par pour sur sous avec sans
        chez entre vers et ou mais donc ni car si comme aussi très tout tous
    """,
    "spanish": """
        el la los las lo un una unos unas al del este esta estos estas ese esa eso yo tú
        él ella nosotros ellos ellas me te se nos le les mi mis tu su sus que qué quien
        cual donde cuando como no es son era eran fue ser está están estar ha han he hay
        había a de en con sin por para sobre entre desde hasta y e o u pero ni si porque
        también muy más ya todo todos
    """,
    "italian": """
        il lo la i gli le l un uno una del dello della dei degli delle dell al allo alla
        ai agli alle all dal dalla dall nel nella nei nelle nell sul sulla sull questo
        questa quello quella io tu lui lei noi voi loro mi ti si ci vi ne mio suo sua
        che chi cui dove quando come non è sono era essere ho ha hanno avere di a da in
        con su per tra fra e ed o ma se perché anche molto più
    """,
    "portuguese": """
        o a os as um uma uns umas do da dos das no na nos nas ao aos à às pelo pela este
        esta isto esse essa isso eu tu ele ela nós eles elas me te se lhe meu minha seu
        sua seus suas que quem qual onde quando como não é são era foi foram ser está
        estão tem têm há de em com sem por para sobre entre até e ou mas nem porque
        também muito mais já
    """,
    "dutch": """
        de het een deze dit die dat geen niet ik jij je hij zij ze wij we u mij me hem
        haar hen hun ons mijn zich ben is zijn was waren heb heeft hebben had wordt
        worden werd zal zou kan moet wie wat waar hoe er van in op aan te met voor naar
        bij uit door over om tot onder en of maar want als dan omdat ook nog al zo
    """,
    "swedish": """
        en ett den det de denna detta dessa inte jag du han hon vi ni mig dig sig oss
        dem min din sin hans hennes är var vara har hade ha blir blev kan ska skulle vad
        vem där här när hur i på av till för med om från vid under över efter och eller
        men att som så än också bara mycket
    """,
    "russian": """
        я ты он она оно мы вы они меня мне его ему ее её ей их им нас вас себя свой этот
        эта это эти тот та то кто что где когда как который которые не ни нет быть был
        была было были есть будет в во на с со к у о об от до из за по под над при для
        без через и а но или если чтобы же бы ли так уже только
    """,
    "arabic": """
        في من إلى عن مع حتى منذ عند لدى بين بعد قبل حول و أو ثم لكن بل أن إذا لو كما لأن
        حيث لا لم لن ما ليس قد لقد هل هو هي هم هما نحن أنا أنت هذا هذه ذلك تلك هؤلاء هنا
        هناك الذي التي الذين كل بعض غير أي أيضا كان كانت يكون تكون له لها لهم به بها فيه
        فيها منه منها عليه عليها أنه أنها وفي ومن وهو وهي وقد ولا وكان ماذا متى أين كيف
    """,
    "persian": """
        و در به از که را با برای تا بر یا اما اگر چون هم نیز این آن یک هر من تو او ما
        شما آنها خود چه ها های ای می نمی است هست نیست هستند بود بودند باشد شد شده شود
        کرد کرده کند کنند دارد دارند خواهد باید
    """,
    "hebrew": """
        של את על אל מן בין עד אחרי לפני או אבל גם כי רק כל לא אין יש אני אתה הוא היא
        אנחנו הם הן זה זאת זו אלה אשר מה מי איך כמו היה היתה הייתה היו לו לה להם שלו שלה
    """,
    "hindi": """
        का की के को में से पर ने तक लिए और या लेकिन कि तो भी ही नहीं है हैं था थी थे हो
        यह वह ये वे इस उस इन उन जो मैं हम आप एक
    """,
}
